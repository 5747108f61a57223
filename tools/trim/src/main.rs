use std::error::Error;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, input, output] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: dripgate-trim LINKED.wasm TRIMMED.wasm".into());
    };
    let trimmed = dripgate_trim::trim(&fs::read(input)?)?;
    // The CLI embeds the file, and would be built again if it were touched.
    if !fs::read(output).is_ok_and(|old| old == trimmed) {
        fs::write(output, trimmed)?;
    }
    Ok(())
}
