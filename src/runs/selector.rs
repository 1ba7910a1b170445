//! A label selector, as kubectl's `-l` takes it. A cluster is sent its text, and saved runs are
//! tested here.

use std::collections::BTreeSet;
use std::str::FromStr;

use kube::core::{Expression, Selector, SelectorExt};
use regex::regex;
use trialtap_core::summary::Labels;

#[derive(Clone)]
pub struct LabelSelector {
    pub text: String,
    terms: Selector,
}

impl LabelSelector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.terms.matches(labels)
    }
}

impl FromStr for LabelSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // A comma within brackets parts values, and no terms.
        let terms = regex!(r"(?:[^,(]|\([^)]*\)?)+").find_iter(text).map(|it| it.as_str().trim());
        let parsed = |term| {
            expression(term).ok_or_else(|| {
                format!(
                    "{term:?} is no selector: write sweep=lr, team!=a, gpu, !gpu or 'lr in (a,b)'"
                )
            })
        };
        let terms = terms.map(parsed).collect::<Result<Vec<_>, _>>()?;
        Ok(Self { text: text.to_owned(), terms: terms.into_iter().collect() })
    }
}

fn expression(term: &str) -> Option<Expression> {
    let form =
        regex!(r"^(!?)\s*([\w./-]+)(?:\s*(!=|==?)\s*([\w.-]*)|\s+(in|notin)\s*\(([\w.,\s-]*)\))?$");
    let parts = form.captures(term)?;
    let part = |at| parts.get(at).map_or("", |part| part.as_str());
    let (key, value) = (part(2).to_owned(), part(4).to_owned());
    let values = || BTreeSet::from_iter(part(6).split(',').map(|it| it.trim().to_owned()));
    Some(match (part(1), part(3), part(5)) {
        ("!", "", "") => Expression::DoesNotExist(key),
        ("!", ..) => return None,
        (_, "", "") => Expression::Exists(key),
        (_, "!=", _) => Expression::NotEqual(key, value),
        (_, _, "in") => Expression::In(key, values()),
        (_, _, "notin") => Expression::NotIn(key, values()),
        _ => Expression::Equal(key, value),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_kubectls_selects_as_it_does_there() {
        let labels = Labels::from([("a/b", "1"), ("c", "x")].map(|(k, v)| (k.into(), v.into())));
        let matches = |text: &str| text.parse::<LabelSelector>().map(|it| it.matches(&labels));
        for text in ["a/b=1", "a/b == 1, c in (y, x),!d", "c", "d!=1", "c notin (y)"] {
            assert_eq!(matches(text), Ok(true), "{text}");
        }
        for text in ["a/b=2", "c,d", "!c", "c notin (x,y)"] {
            assert_eq!(matches(text), Ok(false), "{text}");
        }
        assert!(["c in (x", "!c=1", "c:x"].iter().all(|text| matches(text).is_err()));
    }
}
