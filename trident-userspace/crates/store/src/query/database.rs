//! Runs the user's SQL on a temporary copy of the tables that it names.
//!
//! On the recording itself, a long query would hold a lock against the collector that writes it.

use anyhow::{Context, Result, ensure};
use rusqlite::{
    Connection, Statement,
    config::DbConfig,
    hooks::{AuthAction, AuthContext, Authorization},
    params_from_iter,
};

use super::{Ids, Source, Table, Type, Visit, explain, limits};

const NO_ROOM: &str = "cannot fill the temporary database; narrow the query with --job, --since \
                       or --until, or set TMPDIR to a folder with more room";

/// One read-only statement, and the temporary database that it will run on.
pub struct Query<'a> {
    sql: &'a str,
    database: Connection,
    highest_id: i64,
    /// How the ids of the file that is being loaded are mapped.
    ids: Ids,
}

impl<'a> Query<'a> {
    /// Fails, before any recording is read, unless `sql` is one valid statement that only reads.
    pub fn new(sql: &'a str) -> Result<Self> {
        // With no name, SQLite keeps what exceeds its cache in a file that it has already unlinked.
        let database = Connection::open("")?;
        database.execute_batch("PRAGMA journal_mode = OFF; PRAGMA temp_store = FILE")?;
        // Otherwise SQLite would silently take a misspelt "column" for a string.
        database.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
        limits::limit_memory(&database)?;
        for table in Table::ALL {
            let columns: Vec<_> =
                table.columns().map(|(name, kind)| format!("{name} {}", declared(kind))).collect();
            database
                .execute(&format!("CREATE TABLE {} ({})", table.name(), columns.join(",")), [])?;
        }
        let query = Self { sql, database, highest_id: 0, ids: Ids::After(0) };
        query.statement()?;
        Ok(query)
    }

    /// The tables that the statement may read. SQLite's authorizer would miss a table that appears
    /// only in a join with `USING`.
    pub fn tables(&self) -> Vec<Table> {
        Table::ALL.into_iter().filter(|table| explain::mentions(self.sql, table.name())).collect()
    }

    pub fn load(&mut self, source: &Source, visit: &Visit) -> Result<()> {
        self.database.authorizer(None::<fn(AuthContext) -> Authorization>);
        let transaction = self.database.transaction()?;
        let insert = |table: Table| {
            let marks = vec!["?"; table.columns().count()].join(",");
            transaction.prepare(&format!("INSERT INTO {} VALUES ({marks})", table.name()))
        };
        let mut inserts = Table::ALL.map(insert).into_iter().collect::<Result<Vec<_>, _>>()?;
        if visit.starts_file {
            self.ids = Ids::After(self.highest_id);
        }
        let highest = source.rows(visit, self.ids, &mut |table, _, row| {
            inserts[table as usize].execute(params_from_iter(row)).map(drop).context(NO_ROOM)
        })?;
        self.highest_id = self.highest_id.max(highest);
        drop(inserts);
        transaction.commit().context(NO_ROOM)
    }

    /// The statement, once all the rows are loaded.
    pub fn start(&self) -> Result<Statement<'_>> {
        limits::limit_files(&self.database);
        self.statement()
    }

    fn statement(&self) -> Result<Statement<'_>> {
        self.database.authorizer(Some(only_reading));
        let explain =
            |error| limits::exceeded(&error).unwrap_or_else(|| explain::error(self.sql, &error));
        let statement = self.database.prepare(self.sql).map_err(explain)?;
        // VACUUM asks the authorizer only once it runs.
        ensure!(statement.readonly(), explain::ONLY_READING);
        ensure!(statement.column_count() > 0, "the SQL is empty; try 'SELECT * FROM jobs'");
        ensure!(statement.parameter_count() == 0, "the SQL has a parameter; write its value there");
        Ok(statement)
    }
}

/// False only if `sql` certainly does not read `column`.
pub fn may_read(sql: &str, column: &str) -> bool {
    sql.replace("(*)", "").contains('*')
        || [column, "natural"].iter().any(|word| explain::mentions(sql, word))
}

fn declared(kind: Type) -> &'static str {
    match kind {
        Type::Integer => "INTEGER",
        Type::Real => "REAL",
        Type::Text => "TEXT",
        Type::Amount => "",
    }
}

fn only_reading(context: AuthContext) -> Authorization {
    let allowed = match context.action {
        AuthAction::Select | AuthAction::Read { .. } | AuthAction::Recursive => true,
        AuthAction::Function { function_name } => function_name != "load_extension",
        AuthAction::Pragma { pragma_name, .. } => {
            ["table_info", "table_list"].iter().any(|name| pragma_name.eq_ignore_ascii_case(name))
        }
        _ => false,
    };
    if allowed { Authorization::Allow } else { Authorization::Deny }
}
