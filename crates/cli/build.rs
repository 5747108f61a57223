//! Puts the module into the CLI, for `init`: the file that `DRIPGATE_MODULE` names, or else a fresh build.

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    println!("cargo::rerun-if-env-changed=DRIPGATE_MODULE");
    if let Ok(module) = env::var("DRIPGATE_MODULE") {
        println!("cargo::rerun-if-changed={module}");
        fs::copy(module, out.join("dripgate.wasm"))?;
        return Ok(());
    }
    for source in [
        "src",
        "crates/config",
        "crates/core",
        "crates/redis",
        "Cargo.lock",
    ] {
        println!("cargo::rerun-if-changed=../../{source}");
    }
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.args(["rustc", "--locked", "--package", "dripgate", "--lib"]);
    cargo.args([
        "--crate-type",
        "cdylib",
        "--target",
        "wasm32-wasip1",
        "--profile",
        "wasm",
    ]);
    // These are meant for the native build that is running this script.
    for variable in [
        "CARGO_ENCODED_RUSTFLAGS",
        "RUSTFLAGS",
        "RUSTC_WORKSPACE_WRAPPER",
        "CARGO_BUILD_BUILD_DIR",
    ] {
        cargo.env_remove(variable);
    }
    if !cargo
        .current_dir("../..")
        .arg("--target-dir")
        .arg(out.join("target"))
        .status()?
        .success()
    {
        return Err("the module did not build; it needs `rustup target add wasm32-wasip1`".into());
    }
    let linked = fs::read(out.join("target/wasm32-wasip1/wasm/dripgate.wasm"))?;
    Ok(fs::write(
        out.join("dripgate.wasm"),
        dripgate_trim::trim(&linked)?,
    )?)
}
