//! Names the shared library, and keeps it loaded for its threads and its exit handler.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libfluxline.so.1,-z,nodelete");
}
