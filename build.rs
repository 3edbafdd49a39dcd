//! Gives `cargo install` the same source of randomness as a build in the checkout.
//!
//! By default AWS-LC seeds itself from the CPU's timing jitter, which adds 10 to 50 ms to every start.
//! `.cargo/config.toml` has it use the kernel's generator, but `cargo install` does not read that
//! file. AWS-LC makes the same choice where one function says that the machine can be snapshotted,
//! and asks that function nothing else. So the linker is told to answer yes for it.

use std::{fs, path::Path};

/// Its name has the version that was read. With any other, nothing is replaced.
const FUNCTION: &str = "aws_lc_0_48_0_CRYPTO_get_vm_ube_supported";

#[allow(clippy::disallowed_methods, reason = "cargo's settings come in variables")]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    // Apple's linker has no `--wrap`.
    if std::env::var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Ok(());
    }
    let source = Path::new(&std::env::var("OUT_DIR")?).join("kernel_entropy.c");
    fs::write(&source, format!("int __wrap_{FUNCTION}(void) {{ return 1; }}\n"))?;
    for object in cc::Build::new().file(source).try_compile_intermediates()? {
        println!("cargo::rustc-link-arg-bins={}", object.display());
    }
    println!("cargo::rustc-link-arg-bins=-Wl,--wrap={FUNCTION}");
    Ok(())
}
