//! `outpour migrate`: the tables, and roles' rights to them.

use outpour::Access;
use serde_json::json;

use crate::{Failure, Setup, args::Migrate, output};

pub async fn migrate(setup: &Setup, args: &Migrate) -> Result<(), Failure> {
    let database = &setup.database;
    let emitters = args.grant.iter().map(|role| (role, Access::Emit, "emit"));
    let grants: Vec<_> = emitters.chain(args.grant_relay.iter().map(|role| (role, Access::Relay, "relay"))).collect();
    // Made first, so that a grant that can't work changes nothing.
    let grant_sql =
        grants.iter().map(|(role, access, _)| database.grant_sql(role, *access)).collect::<Result<String, _>>()?;
    if args.print {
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
