//! Turns each page into a test that runs its code blocks in order.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

const ROOT: &str = "../..";

struct Block {
    /// The 1-based line number of the opening fence.
    line: usize,
    /// The info string: the language, and optionally `ignore`.
    info: String,
    text: String,
}

fn parse_blocks(page: &str) -> Vec<Block> {
    let (mut lines, mut blocks) = ((1..).zip(page.lines()), Vec::new());
    while let Some((line, text)) = lines.next() {
        let Some(info) = text.trim_start().strip_prefix("```") else { continue };
        let block_lines =
            lines.by_ref().map(|(_, text)| text).take_while(|text| text.trim() != "```");
        let text = block_lines.flat_map(|text| [text, "\n"]).collect();
        blocks.push(Block { line, info: info.to_owned(), text });
    }
    blocks
}

/// Returns the test for `page`, if any, and writes its Rust blocks to `output_directory`.
fn generate_test(page: &Path, output_directory: &Path) -> Option<String> {
    let name = page.file_stem()?.to_str()?.to_lowercase().replace('-', "_");
    let (mut steps, mut rust_blocks) = (String::new(), 0);
    for Block { line, info, text } in parse_blocks(&fs::read_to_string(page).unwrap()) {
        if info == "rust" {
            rust_blocks += 1;
            let example = format!("{name}_{rust_blocks}");
            fs::write(output_directory.join(format!("{example}.rs")), format!("{{\n{text}}}"))
                .unwrap();
            writeln!(steps, "rust::{example}(&stage).await.expect(\"line {line}\");").unwrap();
        } else if info != "text" && !info.ends_with(" ignore") {
            writeln!(steps, "stage.run({line}, {info:?}, {text:?});").unwrap();
        }
    }
    let signature = format!("#[tokio::test(flavor = \"multi_thread\")] async fn {name}()");
    (!steps.is_empty())
        .then(|| format!("{signature} {{ let stage = Stage::new({name:?}).await;\n{steps} }}\n"))
}

fn main() {
    println!("cargo::rerun-if-changed={ROOT}/README.md");
    println!("cargo::rerun-if-changed={ROOT}/docs");
    let output_directory = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    let docs = fs::read_dir(format!("{ROOT}/docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    let pages = pages.chain([Path::new(ROOT).join("README.md")]);
    let tests: String = pages.filter_map(|page| generate_test(&page, &output_directory)).collect();
    fs::write(output_directory.join("pages.rs"), tests).unwrap();
}
