//! The `[[users]]` tables.

use std::collections::HashSet;

use super::entry::Entry;
use super::{Settings, keys};
use crate::{Error, Pattern, User};

pub(super) const KEYS: [&str; 5] =
    ["name", "password", "publish", "subscribe", "read_only_streams"];
pub(super) const RULE_KEYS: [&str; 2] = ["allow", "deny"];

type AddRule = fn(User, Vec<Pattern>) -> User;

pub(super) fn apply(entry: Entry<'_>, settings: &mut Settings) -> Result<(), Error> {
    let mut names = HashSet::new();
    for item in entry.items() {
        let fields = item.table("[[users]], with a name and a password")?;
        fields.iter().try_for_each(|field| check_key(*field, &KEYS))?;
        let text = |key: &str| {
            let field = fields.iter().find(|field| field.name() == key);
            let field = field.ok_or_else(|| item.fault(format_args!("this user needs a {key}")))?;
            match field.string()? {
                "" => Err(field.fault("it is empty; give a value")),
                text => Ok(text.to_owned()),
            }
        };
        let name = text("name")?;
        if !names.insert(name.clone()) {
            return Err(item.fault(format_args!("two users are named {name:?}; rename one")));
        }
        settings.origins.push(item.origin("users", format_args!("{name:?}")));

        let mut user = User::new(name, text("password")?);
        for field in &fields {
            user = match field.name().as_str() {
                "publish" => add_rules(user, *field, User::allow_publish, User::deny_publish)?,
                "subscribe" => {
                    add_rules(user, *field, User::allow_subscribe, User::deny_subscribe)?
                }
                "read_only_streams" => user.read_only_streams(field.switch()?),
                _ => user,
            };
        }
        settings.config.users.push(user);
    }
    Ok(())
}

fn add_rules(
    mut user: User,
    entry: Entry<'_>,
    allow: AddRule,
    deny: AddRule,
) -> Result<User, Error> {
    for rule in entry.table("{ allow = [\"px.>\"], deny = [\"px.secret\"] }")? {
        check_key(rule, &RULE_KEYS)?;
        let parse = |item: Entry<'_>| {
            Pattern::parse(item.string()?.trim()).map_err(|error| item.fault(error))
        };
        let patterns = rule.items().map(parse).collect::<Result<_, _>>()?;
        user = if rule.name() == "allow" { allow(user, patterns) } else { deny(user, patterns) };
    }
    Ok(user)
}

fn check_key(entry: Entry<'_>, valid: &[&'static str]) -> Result<(), Error> {
    let name = entry.name();
    if valid.contains(&name.as_str()) {
        Ok(())
    } else if keys().any(|key| key == name) {
        // TOML gives every key below a heading to that heading's table.
        Err(entry.fault("here it belongs to a user; move it above the first [[users]]"))
    } else {
        Err(entry.unknown(valid.iter().copied()))
    }
}
