//! Splits PTX text into words and punctuation.

use super::Parsed;

#[derive(Clone)]
pub struct Tokens<'a> {
    rest: &'a str,
    /// The line of the next token, from 1.
    pub line: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut tokens = Self { rest: text, line: 1 };
        tokens.advance(0);
        tokens
    }

    /// Drops `length` bytes, then any spaces and comments.
    fn advance(&mut self, mut length: usize) {
        loop {
            length = self.rest.len() - self.rest[length..].trim_start().len();
            self.line += self.rest[..length].bytes().filter(|&byte| byte == b'\n').count();
            self.rest = &self.rest[length..];
            length = match self.rest.get(..2) {
                Some("//") => self.until("\n").len(),
                Some("/*") => (self.until("*/").len() + 2).min(self.rest.len()),
                _ => return,
            };
        }
    }

    /// The text from here to just before `end`.
    pub fn until(&self, end: &str) -> &'a str {
        self.rest.split_once(end).map_or(self.rest, |(before, _)| before)
    }

    pub fn skip_line(&mut self) {
        self.advance(self.until("\n").len());
    }

    /// The next token, which is empty at the end. Dots and `::` are part of a word.
    pub fn peek(&self) -> &'a str {
        let mut length = 0;
        loop {
            length += match self.rest.as_bytes()[length..] {
                [b':', b':', ..] => 2,
                [byte, ..] if byte.is_ascii_alphanumeric() || b"_$%.".contains(&byte) => 1,
                _ if length == 0 => return &self.rest[..self.rest.chars().next().map_or(0, char::len_utf8)],
                _ => return &self.rest[..length],
            };
        }
    }

    pub fn take(&mut self) -> Parsed<&'a str> {
        let token = self.peek();
        self.advance(token.len());
        if token.is_empty() { Err("the text ends early".into()) } else { Ok(token) }
    }

    pub fn eat(&mut self, token: &str) -> bool {
        self.peek() == token && self.take().is_ok()
    }

    pub fn expect(&mut self, token: &str) -> Parsed<()> {
        if self.eat(token) { Ok(()) } else { Err(format!("expected `{token}`, found `{}`", self.peek())) }
    }

    /// One or more items with commas between.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// The bits of an integer or single-precision literal.
    pub fn number(&mut self) -> Parsed<u64> {
        let negative = self.eat("-");
        let word = self.take()?;
        let digits = word.trim_end_matches('U');
        let float = |value: f32| u64::from(if negative { -value } else { value }.to_bits());
        let integer = |value: u64| if negative { value.wrapping_neg() } else { value };
        match digits.split_at_checked(2) {
            Some(("0f" | "0F", bits)) => u32::from_str_radix(bits, 16).ok().map(f32::from_bits).map(float),
            Some(("0x" | "0X", bits)) => u64::from_str_radix(bits, 16).ok().map(integer),
            _ if digits.contains('.') => digits.parse().ok().map(float),
            _ => u64::from_str_radix(digits, if digits.starts_with('0') { 8 } else { 10 }).ok().map(integer),
        }
        .ok_or_else(|| format!("unknown literal `{word}`"))
    }
}
