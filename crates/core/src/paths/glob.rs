//! The patterns of `except`: `?` is one character of a name, `*` any part of a name, and `**` any
//! part of a path. Nothing else is special.

use std::path::Path;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Token {
    Literal(char),
    AnyChar,
    Star,
    DoubleStar,
    /// Before `**/`, which can also stand for no folder at all.
    SkipFolders,
}

/// A pattern for relative paths.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Glob(Vec<Token>);

/// How a path fares against a [`Glob`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Match {
    /// Neither it nor anything beneath it matches.
    No,
    /// Something beneath it could.
    Beneath,
    /// It matches, or a folder above it does.
    Yes,
}

impl Glob {
    /// `None` if `pattern` has no wildcard.
    pub fn new(pattern: &Path) -> Option<Self> {
        let text = pattern.to_string_lossy();
        let (mut tokens, mut rest) = (
            Vec::new(),
            Some(&*text).filter(|pattern| pattern.contains(['*', '?']))?,
        );
        while let Some(first) = rest.chars().next() {
            if rest.starts_with("**/")
                && tokens
                    .last()
                    .is_none_or(|last| *last == Token::Literal('/'))
            {
                tokens.push(Token::SkipFolders);
            }
            let (token, length) = match first {
                '*' if rest.starts_with("**") => (Token::DoubleStar, 2),
                '*' => (Token::Star, 1),
                '?' => (Token::AnyChar, 1),
                other => (Token::Literal(other), other.len_utf8()),
            };
            tokens.push(token);
            rest = &rest[length..];
        }
        Some(Self(tokens))
    }

    /// Takes time in proportion to the lengths of the two, whatever the pattern.
    pub fn test(&self, path: &Path) -> Match {
        // By position in the pattern, whether the path so far can end there.
        let mut at = vec![false; self.0.len() + 1];
        let mut next = at.clone();
        at[0] = true;
        for name in path {
            for char in name.to_string_lossy().chars().chain(['/']) {
                next.fill(false);
                for (position, token) in self.0.iter().enumerate() {
                    match token {
                        _ if !at[position] => {}
                        Token::Literal(literal) => next[position + 1] |= *literal == char,
                        Token::AnyChar => next[position + 1] |= char != '/',
                        Token::Star | Token::DoubleStar => {
                            at[position + 1] = true;
                            next[position] |= char != '/' || *token == Token::DoubleStar;
                        }
                        Token::SkipFolders => (at[position + 1], at[position + 3]) = (true, true),
                    }
                }
                if char == '/' && at[self.0.len()] {
                    return Match::Yes;
                }
                std::mem::swap(&mut at, &mut next);
            }
        }
        if at.contains(&true) {
            Match::Beneath
        } else {
            Match::No
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_keep_to_a_name_unless_doubled() {
        for (pattern, path, expected) in [
            ("*.pem", ".a.pem", Match::Yes),
            ("*.pem", "a.pem/b", Match::Yes),
            ("*.pem", "sub", Match::No),
            ("*.pem", "sub/a.pem", Match::No),
            ("**/.env", ".env", Match::Yes),
            ("**/.env", "a/b/.env", Match::Yes),
            ("**/.env", "a/x.env", Match::Beneath),
            ("**.pem", "a/b.pem", Match::Yes),
            ("a/**/k", "a/k", Match::Yes),
            ("a/**/k", "b", Match::No),
            ("a/*", "a", Match::Beneath),
            ("a/**", "a/b", Match::Yes),
            ("caf?[1]", "caf\u{e9}[1]", Match::Yes),
            ("a?b", "a/b", Match::No),
        ] {
            let glob = Glob::new(pattern.as_ref()).unwrap();
            assert_eq!(glob.test(path.as_ref()), expected, "{pattern} {path}");
        }
        assert_eq!(Glob::new("[a].pem".as_ref()), None);
    }
}
