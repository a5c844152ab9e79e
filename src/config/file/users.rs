//! The `[[users]]` tables.

use std::collections::HashSet;

use super::Settings;
use super::entry::Entry;
use crate::{Error, Pattern, User};

pub(super) const KEYS: [&str; 5] =
    ["name", "password", "publish", "subscribe", "read_only_streams"];
pub(super) const RULE_KEYS: [&str; 2] = ["allow", "deny"];

type AddRule = fn(User, Vec<Pattern>) -> User;

pub(super) fn apply(entry: Entry<'_>, settings: &mut Settings) -> Result<(), Error> {
    let mut names = HashSet::new();
    for item in entry.items() {
        let fields = item.table("[[users]], with a name and a password")?;
        fields.iter().try_for_each(|field| field.place_among(&KEYS, "user").map(drop))?;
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
        rule.place_among(&RULE_KEYS, "user")?;
        let parse = |item: Entry<'_>| {
            Pattern::parse(item.string()?.trim()).map_err(|error| item.fault(error))
        };
        let patterns = rule.items().map(parse).collect::<Result<_, _>>()?;
        user = if rule.name() == "allow" { allow(user, patterns) } else { deny(user, patterns) };
    }
    Ok(user)
}
