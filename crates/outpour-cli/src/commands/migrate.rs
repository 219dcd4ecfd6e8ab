//! `outpour migrate`: the tables, and roles' rights to them.

use outpour::{Access, Database};
use serde_json::json;

use crate::{Failure, Setup, args::Migrate, output};

pub async fn migrate(setup: &Setup, args: &Migrate) -> Result<(), Failure> {
    // The one command that can give a new tenant its schema.
    let named =
        setup.source().and_then(|tenant| setup.config.sources.iter().find_map(|source| source.database_of(tenant)));
    let databases = match named {
        Some(database) => vec![database],
        None if args.print => vec![setup.database().await?],
        None => setup.databases().await?,
    };
    for database in &databases {
        migrate_one(setup, database, args).await?;
    }
    Ok(())
}

async fn migrate_one(setup: &Setup, database: &Database, args: &Migrate) -> Result<(), Failure> {
    let emitters = args.grant.iter().map(|role| (role, Access::Emit, "emit"));
    let grants: Vec<_> = emitters.chain(args.grant_relay.iter().map(|role| (role, Access::Relay, "relay"))).collect();
    // Made first, so that a grant that can't work changes nothing.
    let grant_sql =
        grants.iter().map(|(role, access, _)| database.grant_sql(role, *access)).collect::<Result<String, _>>()?;
    if args.print {
        if args.from > 0 && database.migration_sql(args.from - 1).is_empty() {
            let problem =
                format!("this outpour knows no version {}; the tables' own is in the outbox's meta table", args.from);
            return Err(Failure::invalid(problem));
        }
        output::note(format_args!("database: {database}"));
        return output::print(database.migration_sql(args.from) + &grant_sql);
    }

    let versions = database.migrate().await?;
    let mut summary = match versions.from {
        from if from == versions.to => format!("the tables in {database} are up to date (version {from})"),
        0 => format!("created the tables in {database} (version {})", versions.to),
        from => format!("upgraded the tables in {database} from version {from} to {}", versions.to),
    };
    for (role, access, verb) in grants {
        database.grant(role, access).await?;
        summary += &format!("; {role} may {verb}");
    }
    setup.summarize(&json!({"database": database.to_string(), "from": versions.from, "to": versions.to}), summary)
}
