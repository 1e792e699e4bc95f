//! Names the shared library.

/// It rises whenever a program that was linked against the last release would break.
const ABI: u32 = 0;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libmatchwire.so.{ABI}");
    // Rust's thread-local destructors would outlive a `dlclose`.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
