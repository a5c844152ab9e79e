//! Tests of the store, on a simulated disk unless they say otherwise. Fuzzing shares that disk.
#![cfg_attr(not(test), allow(dead_code))]

#[cfg(test)]
mod contradictions;
#[cfg(test)]
mod costs;
#[cfg(test)]
mod damage;
#[cfg(test)]
mod directory;
#[cfg(test)]
mod erasure;
mod forgery;
#[cfg(test)]
mod ids;
#[cfg(test)]
mod model;
mod rig;
mod simulated;
#[cfg(test)]
mod simulation;

pub(crate) use forgery::{Edit, EditableDisk};
