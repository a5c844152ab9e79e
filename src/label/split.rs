//! What is left of a pattern below a mount point.

use super::name::Label;
use super::pattern::Pattern;
use super::step::Step;

impl Pattern {
    /// Splits the pattern at a mount point: it matches `PREFIX.L` exactly when one of the
    /// remainders matches `L`. They are distinct, and sorted by their text.
    ///
    /// ```
    /// use labelcast::{Label, Pattern};
    ///
    /// let prefix: Label = "site.ny".parse()?;
    /// let below = |text: &str| -> Vec<String> {
    ///     let remainders = Pattern::parse(text).unwrap().split(&prefix);
    ///     remainders.iter().map(Pattern::to_string).collect()
    /// };
    /// assert_eq!(below("site.*.eq.AAPL"), ["eq.AAPL"]);
    /// assert_eq!(below("**.ny.eq.*"), ["**.ny.eq.*", "eq.*"]);
    /// assert_eq!(below(r#"{"path":"site","property":"alarm"}"#), ["**.alarm.*"]);
    /// assert!(below("site.ldn.**").is_empty() && below("site.ny").is_empty());
    /// # Ok::<(), labelcast::LabelError>(())
    /// ```
    pub fn split(&self, prefix: &Label) -> Vec<Self> {
        let all = self.alternatives().iter().flat_map(|steps| remainders(steps, prefix));
        let mut patterns: Vec<_> = all.map(Self::from_steps).collect();
        patterns.sort_unstable();
        patterns.dedup();
        patterns
    }
}

/// The tails of `steps` at which an NFA can stand once it has taken the whole prefix.
pub(crate) fn remainders<'a>(steps: &'a [Step], prefix: &Label) -> Vec<&'a [Step]> {
    let mut tails = vec![steps];
    for segment in prefix.segments() {
        let mut next = Vec::new();
        for mut tail in tails {
            if let [Step::Skip, after @ ..] = tail {
                // The skip takes this segment and stays, or leaves it to the step after.
                next.push(tail);
                tail = after;
            }
            match tail {
                // Every label below has a segment, so this goes on needing one.
                [Step::Rest] => next.push(tail),
                [step, after @ ..] if !after.is_empty() && step.accepts(segment.as_bytes()) => {
                    next.push(after)
                }
                _ => {}
            }
        }
        // Tails stay in order of falling length, so equal ones are neighbours.
        next.dedup_by_key(|tail| tail.len());
        tails = next;
    }
    tails
}
