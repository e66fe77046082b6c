//! What a SQL92 filter means, by RocketMQ's rules. A missing property is null, and a message
//! matches only if the whole condition is true: null, or an error anywhere, is no match.

use std::cmp::Ordering;

use apogee_store::message::properties;

#[derive(Debug, Clone, PartialEq)]
pub enum Expression {
    Null,
    Boolean(bool),
    Number(Number),
    Text(String),
    Property(String),
    Negate(Box<Self>),
    Not(Box<Self>),
    And(Vec<Self>),
    Or(Vec<Self>),
    Equal(Box<[Self; 2]>),
    /// True for the orderings that it accepts: less, equal and greater.
    Order(Box<[Self; 2]>, [bool; 3]),
    In(String, Vec<String>),
    /// Unlike the rest, this is false for null whether or not it is negated.
    Search {
        within: Box<Self>,
        place: Place,
        text: String,
        negated: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Place {
    Start,
    Anywhere,
    End,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Number {
    Integer(i64),
    Float(f64),
}

impl Number {
    pub fn parse(text: &str) -> Option<Self> {
        let float = || text.parse().ok().filter(|float: &f64| float.is_finite()).map(Self::Float);
        text.parse().ok().map(Self::Integer).or_else(float)
    }

    pub fn negated(self) -> Self {
        match self {
            Self::Integer(integer) => Self::Integer(integer.saturating_neg()),
            Self::Float(float) => Self::Float(-float),
        }
    }

    pub fn compare(self, other: Self) -> Ordering {
        let float = |number| match number {
            Self::Integer(integer) => integer as f64,
            Self::Float(float) => float,
        };
        match (self, other) {
            (Self::Integer(this), Self::Integer(that)) => this.cmp(&that),
            _ => float(self).partial_cmp(&float(other)).expect("no number is NaN"),
        }
    }
}

#[derive(Clone, Copy)]
enum Value<'a> {
    Null,
    Boolean(bool),
    Number(Number),
    Text(&'a str),
}

/// Text that is not a number was compared as one.
struct NotANumber;

impl Value<'_> {
    fn number(self) -> Result<Number, NotANumber> {
        match self {
            Self::Number(number) => Ok(number),
            Self::Text(text) => Number::parse(text).ok_or(NotANumber),
            Self::Null | Self::Boolean(_) => Err(NotANumber),
        }
    }
}

impl Expression {
    pub fn holds(&self, properties: &str) -> bool {
        matches!(self.truth(properties), Ok(Some(true)))
    }

    fn truth(&self, properties: &str) -> Result<Option<bool>, NotANumber> {
        Ok(match self.value(properties)? {
            Value::Null => None,
            value => Some(matches!(value, Value::Boolean(true))),
        })
    }

    fn value<'a>(&'a self, properties: &'a str) -> Result<Value<'a>, NotANumber> {
        let truth = |truth: Option<bool>| truth.map_or(Value::Null, Value::Boolean);
        let both = |pair: &'a [Self; 2]| Ok((pair[0].value(properties)?, pair[1].value(properties)?));
        Ok(match self {
            Self::Null => Value::Null,
            Self::Boolean(boolean) => Value::Boolean(*boolean),
            Self::Number(number) => Value::Number(*number),
            Self::Text(text) => Value::Text(text),
            Self::Property(name) => properties::get(properties, name).map_or(Value::Null, Value::Text),
            Self::Negate(operand) => match operand.value(properties)? {
                Value::Number(number) => Value::Number(number.negated()),
                _ => Value::Null,
            },
            Self::Not(operand) => truth(operand.truth(properties)?.map(|truth| !truth)),
            Self::And(operands) => truth(Self::first_decisive(operands, false, properties)?),
            Self::Or(operands) => truth(Self::first_decisive(operands, true, properties)?),
            Self::Equal(pair) => truth(equal(both(pair)?)?),
            Self::Order(pair, accepted) => match both(pair)? {
                (Value::Null, _) | (_, Value::Null) => Value::Null,
                (left, right) => {
                    Value::Boolean(accepted[(left.number()?.compare(right.number()?) as i8 + 1) as usize])
                }
            },
            Self::In(name, texts) => {
                truth(properties::get(properties, name).map(|value| texts.iter().any(|text| text == value)))
            }
            Self::Search { within, place, text, negated } => {
                Value::Boolean(match within.value(properties)? {
                    Value::Text(within) if !text.is_empty() => {
                        *negated
                            != match place {
                                Place::Start => within.starts_with(text),
                                Place::Anywhere => within.contains(text),
                                Place::End => within.ends_with(text),
                            }
                    }
                    _ => false,
                })
            }
        })
    }

    /// Three-valued AND and OR: `decisive` as soon as an operand is, or else null if any is null.
    fn first_decisive(
        operands: &[Self],
        decisive: bool,
        properties: &str,
    ) -> Result<Option<bool>, NotANumber> {
        let mut outcome = Some(!decisive);
        for operand in operands {
            match operand.truth(properties)? {
                Some(truth) if truth == decisive => return Ok(Some(decisive)),
                Some(_) => {}
                None => outcome = None,
            }
        }
        Ok(outcome)
    }
}

/// Null on the right makes this `IS NULL`, so the two sides are not alike.
fn equal(pair: (Value, Value)) -> Result<Option<bool>, NotANumber> {
    Ok(Some(match pair {
        (left, Value::Null) => matches!(left, Value::Null),
        (Value::Null, _) => return Ok(None),
        (Value::Text(left), Value::Text(right)) => left == right,
        (Value::Boolean(left), Value::Boolean(right)) => left == right,
        (Value::Boolean(boolean), Value::Text(text)) | (Value::Text(text), Value::Boolean(boolean)) => {
            boolean == text.eq_ignore_ascii_case("true")
        }
        (Value::Boolean(_), _) | (_, Value::Boolean(_)) => false,
        (left, right) => left.number()?.compare(right.number()?).is_eq(),
    }))
}
