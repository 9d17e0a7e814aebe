//! Text and lists that a reader has handed out, and so must keep.

use std::{
    collections::HashSet,
    ffi::{CString, c_char},
};

use crate::{arguments::c_string, inquire::Summary};

/// Each text and list of names is kept once, so a follower does not grow with its steps.
#[derive(Default)]
pub struct Kept {
    texts: HashSet<CString>,
    lists: HashSet<Vec<*const c_char>>,
    pub steps: (Vec<i64>, Vec<f64>),
    pub blocks: Vec<Summary>,
}

impl Kept {
    pub fn text(&mut self, text: &str) -> *const c_char {
        let text = c_string(text);
        let address = self.texts.get(&text).unwrap_or(&text).as_ptr();
        self.texts.insert(text);
        address
    }

    /// The list ends with NULL.
    pub fn list<'a>(&mut self, texts: impl Iterator<Item = &'a String>) -> *const *const c_char {
        let list: Vec<_> = texts.map(|text| self.text(text)).chain([std::ptr::null()]).collect();
        let address = self.lists.get(&list).unwrap_or(&list).as_ptr();
        self.lists.insert(list);
        address
    }
}
