//! Clients that read the server's shared memory.

#[path = "../common/mod.rs"]
mod common;

/// Makes two tests of each function that takes [`common::Threads`].
macro_rules! on_both_layouts {
    ($($test:ident),+ $(,)?) => {
        mod one_core {
            $(#[test] fn $test() { super::$test(crate::common::Threads::Shared) })+
        }
        mod several_threads {
            $(#[test] fn $test() { super::$test(crate::common::Threads::Several) })+
        }
    };
}

mod access;
mod delivery;
mod ends;
mod neighbours;
mod site;
mod waiting;
