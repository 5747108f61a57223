use std::error::Error;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, input, output] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: dripgate-trim LINKED.wasm TRIMMED.wasm".into());
    };
    Ok(fs::write(output, dripgate_trim::trim(&fs::read(input)?)?)?)
}
