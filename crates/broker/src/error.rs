use apogee_store::PageMiss;

/// Why a request was not carried out, with text that names the cause and the fix.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text}")]
pub struct Refusal {
    pub reason: Reason,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    NoTopic,
    NoGroup,
    NoSubscription,
    NoMessage,
    NoLease,
    /// It came too late to count, which is nobody's mistake.
    Superseded,
    Forbidden,
    BadArgument,
    BadExpression,
    BadMessage,
    /// A limit is reached; the same request may succeed later.
    Full,
}

impl Reason {
    pub fn because(self, text: impl Into<String>) -> Refusal {
        Refusal { reason: self, text: text.into() }
    }
}

/// Returns a [`Refusal`] with formatted text.
macro_rules! refuse {
    ($reason:ident, $($text:tt)+) => {
        return Err($crate::Reason::$reason.because(format!($($text)+)).into())
    };
}
pub(crate) use refuse;

/// Why a request that reads the queue index has no answer yet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Stop {
    Refused(Refusal),
    /// Load this page and make the request again.
    Cold(PageMiss),
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<PageMiss> for Stop {
    fn from(miss: PageMiss) -> Self {
        Self::Cold(miss)
    }
}

/// A client's text made fit for a message or a log: quoted, escaped and of bounded length.
pub(crate) fn quoted(text: &str) -> String {
    let end = text.floor_char_boundary(160);
    format!("{:?}{}", &text[..end], if end < text.len() { "..." } else { "" })
}
