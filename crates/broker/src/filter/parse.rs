//! RocketMQ's SQL92 grammar. From the loosest: `OR`; `AND`; `=`, `<>`, `IS NULL`; `<`, `>`, `BETWEEN`,
//! `IN`, `CONTAINS`, `STARTSWITH`, `ENDSWITH`; unary `NOT`, `+` and `-`.

use super::evaluate::{Expression, Number, Place};
use crate::error::quoted;
use crate::{Reason, Refusal, limits};

const KEYWORDS: [&str; 12] = [
    "AND",
    "OR",
    "NOT",
    "IS",
    "NULL",
    "TRUE",
    "FALSE",
    "BETWEEN",
    "IN",
    "CONTAINS",
    "STARTSWITH",
    "ENDSWITH",
];

/// Each is a search through every message's properties, so the two lengths multiply.
const PROPERTY_USES: usize = 1024;

const LESS: [bool; 3] = [true, false, false];
const AT_MOST: [bool; 3] = [true, true, false];
const AT_LEAST: [bool; 3] = [false, true, true];
const GREATER: [bool; 3] = [false, false, true];

type Parsed<T = Expression> = Result<T, Refusal>;

pub fn condition(text: &str) -> Parsed {
    let mut parser = Parser { text, rest: text, depth: 0, deepest: 0, property_uses: 0 };
    let condition = parser.as_condition(Parser::or)?;
    if !parser.token().is_empty() {
        return Err(parser
            .error("expected AND, OR or the end; the operators are =, <>, <, <=, > and >=, with no LIKE"));
    }
    Ok(condition)
}

#[derive(Clone, Copy)]
struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    depth: usize,
    /// The depth of the deepest operand in the chain of equalities that is being read.
    deepest: usize,
    property_uses: usize,
}

impl<'a> Parser<'a> {
    /// Points at the next token.
    fn error(&mut self, problem: &str) -> Refusal {
        self.token();
        let character = self.text[..self.text.len() - self.rest.len()].chars().count() + 1;
        let place = match self.rest {
            "" => "its end".into(),
            rest => quoted(&rest[..rest.floor_char_boundary(24)]),
        };
        Reason::BadExpression
            .because(format!("the SQL92 filter is wrong at character {character}, {place}: {problem}"))
    }

    /// The next token, without taking it. It is empty at the end.
    fn token(&mut self) -> &'a str {
        loop {
            self.rest = self.rest.trim_start();
            self.rest = match (
                self.rest.strip_prefix("--"),
                self.rest.strip_prefix("/*").and_then(|it| it.split_once("*/")),
            ) {
                (Some(comment), _) => comment.trim_start_matches(|c| c != '\n' && c != '\r'),
                (_, Some((_, after))) => after,
                _ => break,
            };
        }
        let (rest, bytes) = (self.rest, self.rest.as_bytes());
        let run = |continues: &dyn Fn(usize) -> bool| {
            (1..bytes.len()).find(|&at| !continues(at)).unwrap_or(bytes.len())
        };
        let in_word = |at: usize| bytes[at].is_ascii_alphanumeric() || b"_$".contains(&bytes[at]);
        let length = match bytes {
            [] => 0,
            [b'0'..=b'9' | b'.', ..] => run(&|at| {
                in_word(at)
                    || bytes[at] == b'.'
                    || b"+-".contains(&bytes[at]) && bytes[at - 1].eq_ignore_ascii_case(&b'e')
            }),
            [b'<', b'=' | b'>', ..] | [b'>', b'=', ..] => 2,
            _ if in_word(0) => run(&in_word),
            _ => rest.ceil_char_boundary(1),
        };
        &rest[..length]
    }

    fn take(&mut self, wanted: &str) -> bool {
        let found = self.token().eq_ignore_ascii_case(wanted);
        self.rest = &self.rest[if found { wanted.len() } else { 0 }..];
        found
    }

    fn expect(&mut self, wanted: &str) -> Parsed<()> {
        if self.take(wanted) { Ok(()) } else { Err(self.error(&format!("expected {wanted}"))) }
    }

    /// Evaluating recurses once for each level, so they are counted.
    fn reach(&mut self, depth: usize) -> Parsed<()> {
        self.deepest = self.deepest.max(depth);
        if depth > limits::EXPRESSION_DEPTH {
            return Err(self.error(&format!("it nests over {} deep; flatten it", limits::EXPRESSION_DEPTH)));
        }
        Ok(())
    }

    fn as_condition(&mut self, parse: fn(&mut Self) -> Parsed) -> Parsed {
        let mut start = *self;
        parse(self).and_then(|parsed| start.condition(parsed))
    }

    fn condition(&mut self, expression: Expression) -> Parsed {
        match expression {
            Expression::Number(_) | Expression::Text(_) | Expression::Negate(_) => {
                Err(self.error("expected a condition"))
            }
            condition => Ok(condition),
        }
    }

    fn or(&mut self) -> Parsed {
        self.joined("OR", Self::and, Expression::Or)
    }

    fn and(&mut self) -> Parsed {
        self.joined("AND", Self::equality, Expression::And)
    }

    fn joined(
        &mut self,
        word: &str,
        operand: fn(&mut Self) -> Parsed,
        join: fn(Vec<Expression>) -> Expression,
    ) -> Parsed {
        let (mut start, first) = (*self, operand(self)?);
        if !self.token().eq_ignore_ascii_case(word) {
            return Ok(first);
        }
        let mut operands = vec![start.condition(first)?];
        while self.take(word) {
            operands.push(self.as_condition(operand)?);
        }
        Ok(join(operands))
    }

    fn equality(&mut self) -> Parsed {
        let outside = std::mem::replace(&mut self.deepest, self.depth);
        let mut left = self.comparison()?;
        loop {
            let mut start = *self;
            let (negated, right) = if self.take("IS") {
                (self.take("NOT"), self.expect("NULL").map(|()| Expression::Null)?)
            } else if self.take("=") || self.take("<>") {
                let right = self.comparison()?;
                if left == Expression::Null || right == Expression::Null {
                    return Err(start.error("nothing equals NULL; use IS NULL or IS NOT NULL"));
                }
                (start.token() == "<>", right)
            } else {
                self.deepest = self.deepest.max(outside);
                return Ok(left);
            };
            // Each link goes on top of all that came before it, however deep that already is.
            self.reach(self.deepest + 1)?;
            left = not_if(negated, Expression::Equal(Box::new([left, right])));
        }
    }

    fn comparison(&mut self) -> Parsed {
        let (mut start, left) = (*self, self.unary()?);
        if let Some((_, accepted)) = [("<", LESS), ("<=", AT_MOST), (">=", AT_LEAST), (">", GREATER)]
            .iter()
            .find(|(sign, _)| self.take(sign))
        {
            return Ok(Expression::Order(Box::new([start.orderable(left)?, self.bound()?]), *accepted));
        }
        let negated = self.take("NOT");
        let searches =
            [("STARTSWITH", Place::Start), ("CONTAINS", Place::Anywhere), ("ENDSWITH", Place::End)];
        if let Some(&(_, place)) = searches.iter().find(|(word, _)| self.take(word)) {
            Ok(Expression::Search { within: Box::new(left), place, text: self.text()?, negated })
        } else if self.take("BETWEEN") {
            let value = start.orderable(left)?;
            self.between(value, negated)
        } else if self.take("IN") {
            let Expression::Property(name) = left else {
                return Err(start.error("IN needs a property on its left"));
            };
            self.expect("(")?;
            let mut texts = vec![self.text()?];
            while self.take(",") {
                texts.push(self.text()?);
            }
            self.expect(")").map(|()| not_if(negated, Expression::In(name, texts)))
        } else if negated {
            Err(self.error("expected BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH"))
        } else {
            Ok(left)
        }
    }

    fn between(&mut self, value: Expression, negated: bool) -> Parsed {
        let (mut start, low) = (*self, self.bound()?);
        let high = self.expect("AND").and_then(|()| self.bound())?;
        if matches!((&low, &high), (Expression::Number(low), Expression::Number(high)) if low.compare(*high).is_gt())
        {
            return Err(start.error("the lower bound is above the upper"));
        }
        let order = |bound, accepted| Expression::Order(Box::new([value.clone(), bound]), accepted);
        Ok(not_if(negated, Expression::And(vec![order(low, AT_LEAST), order(high, AT_MOST)])))
    }

    fn bound(&mut self) -> Parsed {
        let mut start = *self;
        self.unary().and_then(|bound| start.orderable(bound))
    }

    fn orderable(&mut self, expression: Expression) -> Parsed {
        match expression {
            Expression::Number(_) | Expression::Property(_) | Expression::Negate(_) => Ok(expression),
            _ => Err(self.error("only numbers and properties can be ordered")),
        }
    }

    fn unary(&mut self) -> Parsed {
        self.depth += 1;
        self.reach(self.depth)?;
        let operand = if self.take("NOT") {
            not_if(true, self.as_condition(Self::unary)?)
        } else if self.take("+") {
            self.unary()?
        } else if self.take("-") {
            match self.bound()? {
                Expression::Number(number) => Expression::Number(number.negated()),
                other => Expression::Negate(Box::new(other)),
            }
        } else if self.take("(") {
            let inner = self.or()?;
            self.expect(")").map(|()| inner)?
        } else {
            self.atom()?
        };
        self.depth -= 1;
        Ok(operand)
    }

    fn atom(&mut self) -> Parsed {
        let token = self.token();
        let atom = match token.to_ascii_uppercase().as_str() {
            "'" => return self.text().map(Expression::Text),
            "NULL" => Some(Expression::Null),
            word @ ("TRUE" | "FALSE") => Some(Expression::Boolean(word == "TRUE")),
            word if KEYWORDS.contains(&word) => None,
            word => match word.as_bytes() {
                [b'0'..=b'9' | b'.', ..] => {
                    Number::parse(word.strip_suffix('L').unwrap_or(word)).map(Expression::Number)
                }
                [b'A'..=b'Z' | b'_' | b'$', ..] => Some(Expression::Property(token.into())),
                _ => None,
            },
        };
        let atom =
            atom.ok_or_else(|| self.error("expected a property, a number or 'text' in single quotes"))?;
        self.property_uses += usize::from(matches!(atom, Expression::Property(_)));
        if self.property_uses > PROPERTY_USES {
            return Err(self.error(&format!(
                "it names properties over {PROPERTY_USES} times; use IN for a list of values"
            )));
        }
        self.rest = &self.rest[token.len()..];
        Ok(atom)
    }

    /// A quote inside is doubled.
    fn text(&mut self) -> Parsed<String> {
        let mut start = *self;
        if !self.take("'") {
            return Err(self.error("expected 'text' in single quotes"));
        }
        let mut text = String::new();
        loop {
            let (part, rest) =
                self.rest.split_once('\'').ok_or_else(|| start.error("the text has no closing quote"))?;
            text.push_str(part);
            self.rest = rest;
            let Some(rest) = rest.strip_prefix('\'') else { return Ok(text) };
            text.push('\'');
            self.rest = rest;
        }
    }
}

fn not_if(negated: bool, expression: Expression) -> Expression {
    if negated { Expression::Not(Box::new(expression)) } else { expression }
}
