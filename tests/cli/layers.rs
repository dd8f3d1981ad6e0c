//! The modules of `src` depend on each other in one direction only.

use regex::Regex;

use crate::binary::repository;

/// The folders and files in the map of `docs/contributing.md`, the lowest first.
fn layers() -> Vec<String> {
    let page = std::fs::read_to_string(repository("docs/contributing.md")).unwrap();
    let table = page.lines().skip_while(|line| !line.starts_with("| In `src`")).skip(2);
    let cells = table.map_while(|row| row.split('|').nth(1));
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(str::to_owned).collect()
}

#[test]
fn each_module_is_on_the_map_and_imports_only_those_above_it() {
    let (layers, root) = (layers(), repository("src/"));
    let imports = Regex::new(r"\bcrate::(\{[^}]*\}|[a-z_]+)").unwrap();
    let names = Regex::new(r"(?:^|[{,]\s*)([a-z_]+)").unwrap();
    for path in glob::glob(&format!("{}**/*.rs", glob::Pattern::escape(&root))).unwrap().map(Result::unwrap) {
        let file = path.strip_prefix(&root).unwrap().to_str().unwrap();
        let module = file.split(['/', '.']).next().unwrap();
        if ["lib", "main"].contains(&module) || file.contains("tests") {
            continue;
        }
        let own = layers
            .iter()
            .position(|layer| layer == module)
            .unwrap_or_else(|| panic!("the map lacks {module}"));
        let source = std::fs::read_to_string(&path).unwrap();
        let lines = source.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
        let code = Vec::from_iter(lines.filter(|line| !line.trim_start().starts_with("//"))).join("\n");
        for import in imports.captures_iter(&code) {
            for name in names.captures_iter(&import[1]) {
                assert!(layers[..=own].iter().any(|layer| *layer == name[1]), "{file} imports {}", &name[1]);
            }
        }
    }
}
