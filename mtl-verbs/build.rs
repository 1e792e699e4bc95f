//! Generates bindings from the installed rdma-core.

#[cfg(not(feature = "verbs"))]
fn main() {}

#[cfg(feature = "verbs")]
fn main() {
    let mut bindings = bindgen::Builder::default();
    // 1.13 is rdma-core 35, the first that says whether a fork is safe.
    for (name, version) in [("libibverbs", "1.13"), ("librdmacm", "1.3")] {
        let library = pkg_config::Config::new()
            .atleast_version(version)
            .probe(name)
            .unwrap_or_else(|error| {
                panic!(
                    "the verbs feature needs rdma-core 35 or later; on Debian, install \
                 libibverbs-dev, librdmacm-dev, libclang-dev and pkg-config\n{error}"
                )
            });
        bindings = bindings
            .clang_args(library.include_paths.iter().map(|path| format!("-I{}", path.display())));
    }
    let out = std::path::PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    bindings
        .header_contents("rdma.h", "#include <infiniband/verbs.h>\n#include <rdma/rdma_cma.h>")
        .allowlist_item("_?ibv_.*|rdma_.*|IBV_.*|RDMA_.*|ib_uverbs_query_port_flags")
        .prepend_enum_name(false)
        .derive_default(true)
        .generate_comments(false)
        .generate()
        .expect("bindgen reads rdma-core's headers")
        .write_to_file(out.join("rdma.rs"))
        .expect("the build folder is writable");
}
