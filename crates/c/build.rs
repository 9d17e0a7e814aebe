//! Names the shared library, and keeps it loaded for its threads and its exit handler.

fn main() {
    let argument = match std::env::var("CARGO_CFG_TARGET_OS").as_deref() {
        Ok("macos") => "-Wl,-install_name,@rpath/libfluxline.dylib",
        _ => "-Wl,-soname,libfluxline.so.1,-z,nodelete",
    };
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg={argument}");
}
