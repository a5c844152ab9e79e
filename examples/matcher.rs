//! The engine's trie on its own, with no threads or sockets.
//!
//!     cargo run --example matcher

use std::error::Error;

use labelcast::{Label, Matcher};

fn main() -> Result<(), Box<dyn Error>> {
    let mut desks = Matcher::new();
    desks.insert("md.*.trade".parse()?, "clearing")?;
    desks.insert(r#"{"path":"plant","property":"alarm"}"#.parse()?, "operations")?;
    let research = desks.insert("md.[A-M]*.**".parse()?, "research")?;

    show(&desks, "md.AAPL.trade");
    show(&desks, "md.ZM.quote");
    show(&desks, Label::signal("plant/pump 1/alarm", "chng")?.as_str());

    desks.remove(research);
    show(&desks, "md.AAPL.trade");
    Ok(())
}

fn show(desks: &Matcher<&str>, label: &str) {
    let mut interested = desks.matches(label);
    interested.sort(); // Matches come in no particular order.
    println!("{label} -> {interested:?}");
}
