//! The recipes, as text.

use std::iter::repeat_n;
use std::str::Chars;

use fastrand::Rng;
use itertools::Itertools;

use super::pick;

/// The parser of one recipe.
#[derive(pest_derive::Parser)]
#[grammar = "src/generate/recipe.pest"]
pub struct Grammar;

/// Recipes that are chosen among evenly.
struct Section {
    /// How often it is chosen in small graphs, and in large ones.
    shares: [usize; 2],
    recipes: Vec<String>,
}

/// The recipes that graphs are made from.
pub struct Book(Vec<Section>);

impl Default for Book {
    fn default() -> Book {
        Book::read(include_str!("../../recipes.txt"))
    }
}

impl Book {
    /// The recipes in a text like `recipes.txt`.
    pub fn read(text: &str) -> Book {
        let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(String::from);
        let entries = lines.coalesce(|a, b| if b.starts_with(' ') { Ok(a + " " + b.trim()) } else { Err((a, b)) });
        let (mut sections, mut macros) = (Vec::new(), Vec::<(String, String)>::new());
        for entry in entries {
            let entry = macros.iter().fold(entry, |entry, (name, text)| entry.replace(name, text));
            if let Some((name, text)) = entry.split_once(" := ") {
                macros.push((name.into(), text.into()));
            } else if let Some(heading) = entry.strip_prefix('[') {
                let shares = heading.split([' ', ']']).filter_map(|word| word.parse().ok()).collect_array();
                sections.push(Section { shares: shares.expect("a heading has two shares"), recipes: Vec::new() });
            } else {
                sections.last_mut().expect("a heading comes first").recipes.push(entry);
            }
        }
        Book(sections)
    }

    /// A random recipe.
    pub fn choose(&self, random: &mut Rng, is_large: bool) -> &str {
        let shares = self.0.iter().flat_map(|section| repeat_n(section, section.shares[usize::from(is_large)]));
        let recipes = &pick(random, &shares.collect_vec()).recipes;
        &recipes[random.usize(..recipes.len())]
    }
}

/// A recipe with one alternative in the place of each choice.
pub fn decide(random: &mut Rng, recipe: &str) -> String {
    alternatives(random, &mut recipe.chars()).concat()
}

/// Reads up to the closing brace. Braces without a bar are ONNX's own, and stay.
fn alternatives(random: &mut Rng, rest: &mut Chars) -> Vec<String> {
    let (mut done, mut current) = (Vec::new(), String::new());
    while let Some(character) = rest.next().filter(|&character| character != '}') {
        match character {
            '|' => done.push(std::mem::take(&mut current)),
            '{' => match &alternatives(random, rest)[..] {
                [only] => current += &format!("{{{only}}}"),
                several => current += &several[random.usize(..several.len())],
            },
            _ => current.push(character),
        }
    }
    done.push(current);
    done
}
