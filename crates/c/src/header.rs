//! Keeps the committed header true, so that building the library needs no cbindgen.

use std::path::Path;
use std::{env, fs};

const HEADER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/include/matchwire.h");

#[test]
fn the_header_is_what_cbindgen_generates() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(folder.join("src/lib.rs"));
    let mut generated = Vec::new();
    builder.generate().unwrap().write(&mut generated);
    if env::var_os("WRITE_HEADER").is_some() {
        fs::write(HEADER, &generated).unwrap();
    }
    let is_current = fs::read(HEADER).unwrap() == generated;
    assert!(is_current, "matchwire.h is out of date: run this test with WRITE_HEADER=1");
}

#[test]
fn the_c_tests_make_every_call() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests");
    let files = fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
    let tests: String = files.map(|file| fs::read_to_string(file).unwrap()).collect();
    let header = fs::read_to_string(HEADER).unwrap();
    let declarations = header.lines().filter_map(|line| line.strip_prefix("enum mw_error "));
    let calls: Vec<_> = declarations.filter_map(|rest| Some(&rest[..=rest.find('(')?])).collect();
    let untested: Vec<_> = calls.iter().filter(|&call| !tests.contains(call)).collect();
    assert!(!calls.is_empty() && untested.is_empty(), "of {}, not {untested:?}", calls.len());
}
