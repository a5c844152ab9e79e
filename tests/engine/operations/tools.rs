//! `hash-password`, `completions` and `man`.

use std::fs::{self, File};

use super::Site;

#[test]
fn a_hashed_password_logs_in() {
    let site = Site::new();
    let hash = |input: &str| {
        site.write("input", input);
        let input = File::open(site.path("input")).unwrap();
        let output = site.command("hash-password --cost 4").stdin(input).output().unwrap();
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
    };
    assert_eq!([hash("\n"), hash(&"x".repeat(73))], [None, None]);

    let hash = hash("\u{feff}SECRET\r\n").unwrap();
    let server = site.serve(&format!("[[users]]\nname = 'a'\npassword = '{}'", hash.trim()), &[]);
    site.expect(&format!("pub --server a:SECRET@{} b", server.address), 0, "");
}

#[test]
fn completions_and_manual_pages_cover_the_flags() {
    let site = Site::new();
    for shell in ["bash", "zsh", "fish"] {
        site.expect(&format!("completions {shell}"), 0, "tls-client-ca");
    }
    site.expect("man", 0, ".TH labelcast 1");
    site.expect("man serve", 0, r"client\-buffer");
    site.expect("man nonsense", 2, "no command");
    site.expect("man --directory man1", 0, "");
    assert!(fs::exists(site.path("man1/labelcast-serve.1")).unwrap());
}
