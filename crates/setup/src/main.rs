//! Writes the examples into `envoy/`.

use std::fs;

fn main() -> anyhow::Result<()> {
    for (path, text) in dripgate_setup::examples()? {
        fs::write(path, text)?;
    }
    Ok(())
}
