//! Runs the user's SQL on a temporary copy of the tables that it names.
//!
//! On the recording itself, a long query would hold a lock against the collector that writes it.

use anyhow::{Context, Result, anyhow, ensure};
use rusqlite::config::DbConfig;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::{Connection, Error, ErrorCode, Statement, params_from_iter};
use unicode_width::UnicodeWidthStr;

use super::{Ids, Source, Table, Type, Visit, limits};

const NO_ROOM: &str = "cannot fill the temporary database; narrow the query with --job, --since \
                       or --until, or set TMPDIR to a folder with more room";
const ONLY_READING: &str = "query only reads: give it a SELECT. It refuses writes, ATTACH, \
                                VACUUM, extensions, and pragmas but table_info and table_list";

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
        Table::ALL.into_iter().filter(|table| mentions(self.sql, table.name())).collect()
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
        let explained =
            |error| limits::exceeded(&error).unwrap_or_else(|| explain(self.sql, &error));
        let statement = self.database.prepare(self.sql).map_err(explained)?;
        // VACUUM asks the authorizer only once it runs.
        ensure!(statement.readonly(), ONLY_READING);
        ensure!(statement.column_count() > 0, "the SQL is empty; try 'SELECT * FROM jobs'");
        ensure!(statement.parameter_count() == 0, "the SQL has a parameter; write its value there");
        Ok(statement)
    }
}

/// False only if `sql` certainly does not read `column`.
pub fn may_read(sql: &str, column: &str) -> bool {
    sql.replace("(*)", "").contains('*')
        || [column, "natural"].iter().any(|word| mentions(sql, word))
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

fn mentions(sql: &str, word: &str) -> bool {
    sql.split(|c: char| !c.is_alphanumeric() && c != '_').any(|w| w.eq_ignore_ascii_case(word))
}

/// Says what is wrong with the SQL, where, and which tables or columns exist.
fn explain(sql: &str, error: &Error) -> anyhow::Error {
    let (message, offset) = match error {
        Error::MultipleStatement => {
            return anyhow!("query runs one statement, and this is several");
        }
        // The error holds only the text from the failed statement on, which need not be the first.
        Error::SqlInputError { msg, sql: rest, offset, .. } => {
            let before = sql.len().saturating_sub(rest.len());
            (msg.clone(), usize::try_from(*offset).ok().map(|offset| before + offset))
        }
        other => (other.to_string(), None),
    };
    if error.sqlite_error_code() == Some(ErrorCode::AuthorizationForStatementDenied)
        || message.starts_with("not authorized")
    {
        return anyhow!(ONLY_READING);
    }
    let unknown_table = message.strip_prefix("no such table: ");
    let offset = offset.or_else(|| sql.find(unknown_table?));
    let mut lines = vec![format!("error in the SQL: {message}")];
    lines.extend(offset.and_then(|offset| pointer(sql, offset)));
    if unknown_table.is_some() {
        lines.push(format!("The tables are {}.", Table::ALL.map(Table::name).join(", ")));
    } else if message.starts_with("no such column") || message.starts_with("cannot join using") {
        for table in Table::ALL.into_iter().filter(|table| mentions(sql, table.name())) {
            let names: Vec<_> = table.columns().map(|(name, _)| name).collect();
            lines.push(format!("The columns of {} are {}.", table.name(), names.join(", ")));
        }
    }
    anyhow!(lines.join("\n"))
}

/// The line that holds the byte at `offset`, with a mark beneath it.
fn pointer(sql: &str, offset: usize) -> Option<String> {
    let sql = sql.replace('\t', " ");
    let (before, after) = sql.split_at_checked(offset)?;
    let start = format!("  line {}: {}", before.split('\n').count(), before.rsplit('\n').next()?);
    let end = after.lines().next().unwrap_or_default();
    Some(format!("{start}{end}\n{}^", " ".repeat(start.width())))
}
