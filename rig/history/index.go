// Package history answers questions about many runs. It keeps an SQLite index
// of their folders, which holds nothing that cannot be read from them again.
package history

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"hilrig/rig/evidence"
)

// IndexFile is the usual name of the index, beside the run folders.
const IndexFile = ".history.db"

// A sheet is one run's results on one target. A year of nightlies has millions
// of results, so a sheet packs them: see sheet.go. Only bad ones have rows.
const schema = `
PRAGMA page_size = 16384;
BEGIN;
CREATE TABLE folders (id INTEGER PRIMARY KEY, name TEXT UNIQUE, stamp TEXT, damage TEXT, began INTEGER, run TEXT);
CREATE TABLE cases (id INTEGER PRIMARY KEY, name TEXT UNIQUE);
CREATE TABLE sheets (id INTEGER PRIMARY KEY, folder INTEGER REFERENCES folders ON DELETE CASCADE,
	head TEXT, cases BLOB, outcomes BLOB);
CREATE TABLE times (sheet INTEGER PRIMARY KEY REFERENCES sheets ON DELETE CASCADE, milliseconds BLOB);
CREATE INDEX sheets_by_folder ON sheets (folder);
CREATE TABLE problems (sheet INTEGER REFERENCES sheets ON DELETE CASCADE, case_id INTEGER, reason TEXT, detail TEXT,
	PRIMARY KEY (sheet, case_id)) WITHOUT ROWID;
CREATE TABLE measurements (sheet INTEGER REFERENCES sheets ON DELETE CASCADE, case_id INTEGER, name TEXT, unit TEXT, total REAL, n INTEGER,
	PRIMARY KEY (sheet, case_id, name, unit)) WITHOUT ROWID;
PRAGMA user_version = 2;
COMMIT;`

const schemaVersion = 2

var errStale = errors.New("its content is not what this rig writes")

// Index names a folder of runs. Each query first brings the index up to date,
// which reads only the runs that are new. Goroutines and processes may share one.
type Index struct {
	// Root holds the run folders, at any depth.
	Root string
	// File is the index. The default is IndexFile in Root.
	File string
	// Rebuild reads every run again.
	Rebuild bool
	// Progress, if set, is told of each folder that has been read.
	Progress func(done, of int)
}

// with runs a query on an index that is up to date, and returns notes for the
// user. An index that turns out to be damaged is built again.
func (x Index) with(ctx context.Context, query func(*sql.Tx) error) (notes []string, err error) {
	folders, err := evidence.Find(x.Root, evidence.ResultsFile, evidence.JournalFile)
	if err != nil {
		return nil, err
	}
	file := cmp.Or(x.File, filepath.Join(x.Root, IndexFile))
	lock := flock.New(file+".lock", flock.SetPermissions(0o666))
	if _, err := lock.TryLockContext(ctx, 20*time.Millisecond); err != nil {
		return nil, fmt.Errorf("lock the index: %w; --index puts it elsewhere", err)
	}
	defer lock.Close()
	if !x.Rebuild {
		if err = x.attempt(ctx, file, folders, query); !damaged(err) {
			return nil, err
		}
		notes = []string{fmt.Sprintf("the index was built again: %v", err)}
	}
	if err := discard(file); err != nil {
		return nil, err
	}
	return notes, x.attempt(ctx, file, folders, query)
}

func damaged(err error) bool {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		return e.Code()&0xff == codes.SQLITE_CORRUPT || e.Code() == codes.SQLITE_NOTADB
	}
	return errors.Is(err, errStale)
}

// discard removes an index. A file by another name may be anything, so it is left to its owner.
func discard(file string) error {
	if _, err := os.Lstat(file); err == nil && filepath.Base(file) != IndexFile {
		return fmt.Errorf("%s is in the way of a new index; remove it, or give --index another file", file)
	}
	return errors.Join(os.RemoveAll(file+"-journal"), os.RemoveAll(file))
}

func (x Index) attempt(ctx context.Context, file string, folders []string, query func(*sql.Tx) error) error {
	path, err := filepath.Abs(file)
	if err != nil {
		return err
	}
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: "_pragma=foreign_keys(1)"}).String())
	if err != nil {
		return err
	}
	defer db.Close()
	db.SetMaxOpenConns(1)
	var version, tables int
	err = db.QueryRowContext(ctx, "SELECT user_version, (SELECT count(*) FROM sqlite_schema) FROM pragma_user_version").Scan(&version, &tables)
	if err == nil && tables == 0 {
		_, err = db.ExecContext(ctx, schema)
	} else if err == nil && version != schemaVersion {
		err = errStale
	}
	if err == nil {
		err = inTransaction(ctx, db, func(tx *sql.Tx) error { return x.update(ctx, tx, folders) })
	}
	if err != nil {
		return fmt.Errorf("%s: %w", file, cmp.Or(context.Cause(ctx), err))
	}
	return inTransaction(ctx, db, query)
}

func inTransaction(ctx context.Context, db *sql.DB, work func(*sql.Tx) error) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // there is nothing to undo after a commit
	if err := work(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// each scans every row of a query into the fields, and then calls use.
func each(tx *sql.Tx, query string, args, fields []any, use func() error) error {
	rows, err := tx.Query(query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(fields...); err != nil {
			return err
		}
		if err := use(); err != nil {
			return err
		}
	}
	return rows.Err()
}
