//! MessagePack, one token at a time. No declared length allocates anything.

use rmp::Marker;

/// What is wrong with the bytes.
pub type Fault = &'static str;

#[derive(Clone, Copy)]
pub enum Token<'a> {
    Nil,
    Boolean(bool),
    Integer(i128),
    Float(f64),
    /// A string or binary data. Fluent Bit puts any bytes in either.
    Text(&'a [u8]),
    Extension(u8, &'a [u8]),
    /// So many values follow.
    Array(u64),
    /// So many names follow, each with its value.
    Map(u64),
}

pub struct Tokens<'a> {
    pub rest: &'a [u8],
}

impl<'a> Tokens<'a> {
    pub fn read(&mut self) -> Result<Token<'a>, Fault> {
        Ok(match Marker::from_u8(self.bytes(1)?[0]) {
            Marker::Null => Token::Nil,
            Marker::True => Token::Boolean(true),
            Marker::False => Token::Boolean(false),
            Marker::FixPos(number) => Token::Integer(number.into()),
            Marker::FixNeg(number) => Token::Integer(number.into()),
            Marker::U8 => Token::Integer(self.unsigned(1)?.into()),
            Marker::U16 => Token::Integer(self.unsigned(2)?.into()),
            Marker::U32 => Token::Integer(self.unsigned(4)?.into()),
            Marker::U64 => Token::Integer(self.unsigned(8)?.into()),
            Marker::I8 => Token::Integer((self.unsigned(1)? as i8).into()),
            Marker::I16 => Token::Integer((self.unsigned(2)? as i16).into()),
            Marker::I32 => Token::Integer((self.unsigned(4)? as i32).into()),
            Marker::I64 => Token::Integer((self.unsigned(8)? as i64).into()),
            Marker::F32 => Token::Float(f32::from_bits(self.unsigned(4)? as u32).into()),
            Marker::F64 => Token::Float(f64::from_bits(self.unsigned(8)?)),
            Marker::FixStr(length) => Token::Text(self.bytes(length.into())?),
            Marker::Str8 | Marker::Bin8 => self.counted(1, Self::text)?,
            Marker::Str16 | Marker::Bin16 => self.counted(2, Self::text)?,
            Marker::Str32 | Marker::Bin32 => self.counted(4, Self::text)?,
            Marker::FixArray(length) => Token::Array(length.into()),
            Marker::Array16 => Token::Array(self.unsigned(2)?),
            Marker::Array32 => Token::Array(self.unsigned(4)?),
            Marker::FixMap(length) => Token::Map(length.into()),
            Marker::Map16 => Token::Map(self.unsigned(2)?),
            Marker::Map32 => Token::Map(self.unsigned(4)?),
            Marker::FixExt1 => self.extension(1)?,
            Marker::FixExt2 => self.extension(2)?,
            Marker::FixExt4 => self.extension(4)?,
            Marker::FixExt8 => self.extension(8)?,
            Marker::FixExt16 => self.extension(16)?,
            Marker::Ext8 => self.counted(1, Self::extension)?,
            Marker::Ext16 => self.counted(2, Self::extension)?,
            Marker::Ext32 => self.counted(4, Self::extension)?,
            Marker::Reserved => return Err("it is not MessagePack"),
        })
    }

    /// Passes over all that belongs to the token that was just read, however deep it goes.
    pub fn skip_inside(&mut self, token: Token<'_>) -> Result<(), Fault> {
        let inside = |token| match token {
            Token::Array(values) => values,
            Token::Map(pairs) => 2 * pairs,
            _ => 0,
        };
        let mut left = inside(token);
        while left > 0 {
            left = (left - 1).saturating_add(inside(self.read()?));
        }
        Ok(())
    }

    fn bytes(&mut self, length: u64) -> Result<&'a [u8], Fault> {
        usize::try_from(length).ok().and_then(|length| self.rest.split_off(..length)).ok_or("it is cut short")
    }

    fn unsigned(&mut self, width: u64) -> Result<u64, Fault> {
        Ok(self.bytes(width)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn counted(
        &mut self,
        width: u64,
        read: fn(&mut Self, u64) -> Result<Token<'a>, Fault>,
    ) -> Result<Token<'a>, Fault> {
        let length = self.unsigned(width)?;
        read(self, length)
    }

    fn text(&mut self, length: u64) -> Result<Token<'a>, Fault> {
        self.bytes(length).map(Token::Text)
    }

    fn extension(&mut self, length: u64) -> Result<Token<'a>, Fault> {
        Ok(Token::Extension(self.bytes(1)?[0], self.bytes(length)?))
    }
}
