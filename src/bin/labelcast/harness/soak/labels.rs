//! The soak's labels and patterns. The model matches them by their fields, so it shares nothing
//! with the engine's matcher.

use std::fmt;

use fastrand::Rng;

/// Where messages come from. Order holds within each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// A feed on two lines.
    Dual,
    /// A feed on one.
    Single,
    /// A NATS client.
    Publisher,
}

impl Source {
    pub const ALL: [Self; 3] = [Self::Dual, Self::Single, Self::Publisher];

    pub fn name(self) -> &'static str {
        ["dual", "single", "publisher"][self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|source| source.name() == name)
    }
}

// The bits of a label that each field has.
const SOURCE: u16 = 0x3000;
const VENUE: u16 = 0x0E00;
const KIND: u16 = 0x0100;
const SYMBOL: u16 = 0x00FF;
const SYMBOL_FIRST_DIGIT: u16 = 0x00F0;
const SYMBOL_LAST_DIGIT: u16 = 0x000F;

/// `md.SOURCE.vVENUE.sSYMBOL.KIND`, such as `md.dual.v3.s7f.quote`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Label(u16);

impl Label {
    pub fn random(source: Source, rng: &mut Rng) -> Self {
        Self((source as u16) << SOURCE.trailing_zeros() | rng.u16(..) & (VENUE | KIND | SYMBOL))
    }

    /// Trades have few labels, so that conflation can keep them all. Quotes have too many for that.
    pub fn clustered(self) -> Self {
        if self.0 & KIND == 0 { self } else { Self(self.0 & !SYMBOL_LAST_DIGIT) }
    }

    /// Every label, in the order of [`Label::index`].
    pub fn all() -> impl Iterator<Item = Self> {
        (0..(Source::ALL.len() as u16) << SOURCE.trailing_zeros()).map(Self)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }

    pub fn source(self) -> Source {
        Source::ALL[usize::from(self.field(SOURCE))]
    }

    fn field(self, bits: u16) -> u16 {
        (self.0 & bits) >> bits.trailing_zeros()
    }

    fn segments(self) -> [String; 4] {
        [
            self.source().name().to_owned(),
            format!("v{}", self.field(VENUE)),
            format!("s{:02x}", self.field(SYMBOL)),
            ["quote", "trade"][usize::from(self.field(KIND))].to_owned(),
        ]
    }
}

impl fmt::Display for Label {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "md.{}", self.segments().join("."))
    }
}

/// A pattern, as the server is told it and as the model means it.
#[derive(Clone, Debug)]
pub struct Filter {
    pub text: String,
    /// Whether a plain `SUB` can say it.
    pub is_plain: bool,
    mask: u16,
    value: u16,
}

impl Filter {
    pub fn everything() -> Self {
        Self { text: "md.>".to_owned(), is_plain: true, mask: 0, value: 0 }
    }

    pub fn trades() -> Self {
        Self { text: "md.*.*.*.trade".to_owned(), is_plain: true, mask: KIND, value: KIND }
    }

    pub fn first_venue() -> Self {
        Self { text: "md.*.v0.>".to_owned(), is_plain: true, mask: VENUE, value: 0 }
    }

    /// A glob with no literal at either end, which no label matches.
    pub fn unanchored(number: usize) -> Self {
        Self { text: format!("md.*.*.*Q{number}*.trade"), is_plain: false, mask: 0, value: 1 }
    }

    /// One that few labels match. On a leaf it has no inner `**`, which would bring every label
    /// over the link and so hide a fault in the interest of the others.
    pub fn narrow(is_on_leaf: bool, rng: &mut Rng) -> Self {
        let like = Label::random(Source::ALL[rng.usize(..Source::ALL.len())], rng);
        let [source, venue, symbol, kind] = like.segments();
        let (text, is_plain, mask) = match rng.u8(..if is_on_leaf { 7 } else { 8 }) {
            0 => (like.to_string(), true, SOURCE | VENUE | SYMBOL | KIND),
            1 => (format!("md.{source}.{venue}.{symbol}.>"), true, SOURCE | VENUE | SYMBOL),
            2 => (format!("md.*.{venue}.{symbol}.*"), true, VENUE | SYMBOL),
            3 => (format!("md.{source}.*.{symbol}.{kind}"), true, SOURCE | SYMBOL | KIND),
            4 | 5 => {
                let glob = [&symbol[..2], ["?", "*", "[0-9a-f]"][rng.usize(..3)]].concat();
                let mask = SOURCE | VENUE | SYMBOL_FIRST_DIGIT | KIND;
                (format!("md.{source}.{venue}.{glob}.{kind}"), false, mask)
            }
            6 => {
                // It matches nothing and never recurs, so whatever outlives a pattern adds up.
                let text = format!("md.*.{venue}.x{:x}.>", rng.u64(..));
                return Self { text, is_plain: true, mask: 0, value: 1 };
            }
            _ => (format!("md.**.{symbol}.{kind}"), false, SYMBOL | KIND),
        };
        Self { text, is_plain, mask, value: like.0 & mask }
    }

    #[inline]
    pub fn matches(&self, label: Label) -> bool {
        label.0 & self.mask == self.value
    }
}

#[cfg(test)]
mod tests {
    use labelcast::Pattern;

    use super::*;

    #[test]
    fn a_filter_means_what_its_text_says() {
        let labels: Vec<_> = Label::all().map(|label| (label, label.to_string())).collect();
        let mut rng = Rng::with_seed(1);
        let narrow = (0..30).map(|_| Filter::narrow(false, &mut rng));
        let wide = [Filter::everything(), Filter::trades(), Filter::first_venue()];
        for filter in narrow.chain(wide).chain([Filter::unanchored(7)]) {
            let pattern = Pattern::parse(&filter.text).unwrap();
            for (label, text) in &labels {
                assert_eq!(filter.matches(*label), pattern.matches(text), "{pattern} on {text}");
            }
        }
    }
}
