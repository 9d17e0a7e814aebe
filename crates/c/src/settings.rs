//! The text of options, of which the C library takes some itself and passes on the rest.

use fluxline_flow::options;
use fluxline_link::Invite;
use fluxline_model::{Attrs, Class, Dtype, Result, Value, error, fail};

pub struct Settings(toml::Table);

impl Settings {
    pub fn parse(text: &str) -> Result<Self> {
        options::table(text).map(Self)
    }

    pub fn take_text(&mut self, name: &str) -> Result<Option<String>> {
        match self.0.remove(name) {
            None => Ok(None),
            Some(toml::Value::String(text)) => Ok(Some(text)),
            Some(other) => fail!(Invalid, "{name} = {other}: give text in quotes"),
        }
    }

    pub fn take_flag(&mut self, name: &str) -> Result<bool> {
        let Some(given) = self.0.remove(name) else { return Ok(false) };
        given.as_bool().ok_or_else(|| error!(Invalid, "{name} = {given}: give true or false"))
    }

    pub fn take_invites(&mut self) -> Result<Vec<Invite>> {
        self.take_text("invite")?.iter().map(|path| Invite::read(path.as_ref())).collect()
    }

    pub fn take_attrs(&mut self) -> Result<Attrs> {
        let convert = |(name, given): (String, toml::Value)| match attribute(&given) {
            Some(value) => Ok((name, value)),
            None => {
                fail!(Invalid, "attrs.{name} = {given}: give text, a number or a list of numbers")
            }
        };
        match self.0.remove("attrs") {
            None => Ok(Attrs::new()),
            Some(toml::Value::Table(attrs)) => attrs.into_iter().map(convert).collect(),
            Some(other) => fail!(Invalid, "attrs = {other}: name each, as in attrs.code = 'GTC'"),
        }
    }

    /// For a writer: the options that the core defines.
    pub fn rest(self) -> Vec<(String, String)> {
        options::pairs(&self.0)
    }

    /// For a reader, which has taken the options that `others` lists.
    pub fn only_invites(mut self, others: &str) -> Result<Vec<Invite>> {
        let invites = self.take_invites()?;
        if let Some(name) = self.0.keys().next() {
            fail!(Invalid, "{name:?} is not an option of this call; there are {others}, invite");
        }
        Ok(invites)
    }
}

fn attribute(given: &toml::Value) -> Option<Value> {
    let scalar = |dtype, data: Vec<u8>| Value { dtype, shape: Vec::new(), data: data.into() };
    Some(match given {
        toml::Value::String(text) => Value::text(text),
        toml::Value::Integer(number) => Value::integer(*number),
        toml::Value::Float(number) => scalar(Dtype::FLOAT64, number.to_le_bytes().into()),
        &toml::Value::Boolean(flag) => {
            scalar(Dtype { class: Class::Bool, size: 1 }, vec![flag.into()])
        }
        _ => match given.clone().try_into::<Vec<i64>>() {
            Ok(integers) => Value::integers(integers),
            Err(_) => Value::floats(given.clone().try_into::<Vec<f64>>().ok()?),
        },
    })
}
