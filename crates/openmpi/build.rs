//! Keeps the plug-in mapped after Open MPI closes it: Rust's thread-local destructors outlive that.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
