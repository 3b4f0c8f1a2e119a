/* Prints the CPU seconds that SQLite needs to insert the rows of one database into a new one with the
 * same tables: one prepared statement per table, one transaction, no journal.
 * The rows are read into memory first, so reading is not counted. */
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct {
    int type;
    union {
        sqlite3_int64 integer;
        double real;
        char *text;
    };
} Cell;

static void check(sqlite3 *database, int status) {
    if (status == SQLITE_OK || status == SQLITE_DONE) return;
    fprintf(stderr, "bare_inserts: %s\n", sqlite3_errmsg(database));
    exit(1);
}

static sqlite3_stmt *prepare(sqlite3 *database, const char *sql) {
    sqlite3_stmt *statement;
    check(database, sqlite3_prepare_v2(database, sql, -1, &statement, NULL));
    return statement;
}

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static Cell *read_cells(sqlite3_stmt *rows, size_t *count) {
    Cell *cells = NULL;
    size_t capacity = 0;
    while (sqlite3_step(rows) == SQLITE_ROW) {
        for (int column = 0; column < sqlite3_column_count(rows); column++) {
            if (*count == capacity) cells = realloc(cells, (capacity = 2 * capacity + 64) * sizeof *cells);
            Cell *cell = &cells[(*count)++];
            cell->type = sqlite3_column_type(rows, column);
            if (cell->type == SQLITE_INTEGER) cell->integer = sqlite3_column_int64(rows, column);
            if (cell->type == SQLITE_FLOAT) cell->real = sqlite3_column_double(rows, column);
            if (cell->type == SQLITE_TEXT) cell->text = strdup((char *)sqlite3_column_text(rows, column));
        }
    }
    return cells;
}

static double copy_table(sqlite3 *from, sqlite3 *to, const char *table) {
    sqlite3_stmt *rows = prepare(from, sqlite3_mprintf("SELECT * FROM %s", table));
    int width = sqlite3_column_count(rows);
    size_t count = 0;
    Cell *cells = read_cells(rows, &count);
    char *sql = sqlite3_mprintf("INSERT INTO %s VALUES (?", table);
    for (int column = 1; column < width; column++) sql = sqlite3_mprintf("%z, ?", sql);

    double start = cpu_seconds();
    sqlite3_stmt *insert = prepare(to, sqlite3_mprintf("%z)", sql));
    for (Cell *cell = cells; cell < cells + count;) {
        for (int at = 1; at <= width; at++, cell++) {
            if (cell->type == SQLITE_INTEGER) sqlite3_bind_int64(insert, at, cell->integer);
            if (cell->type == SQLITE_FLOAT) sqlite3_bind_double(insert, at, cell->real);
            if (cell->type == SQLITE_TEXT) sqlite3_bind_text(insert, at, cell->text, -1, SQLITE_STATIC);
            if (cell->type == SQLITE_NULL) sqlite3_bind_null(insert, at);
        }
        check(to, sqlite3_step(insert));
        sqlite3_reset(insert);
    }
    double spent = cpu_seconds() - start;
    free(cells);
    return spent;
}

int main(int argc, char **argv) {
    if (argc != 3) return fputs("usage: bare_inserts FROM.db NEW.db\n", stderr), 2;
    sqlite3 *from, *to;
    remove(argv[2]);
    int status = sqlite3_open_v2(argv[1], &from, SQLITE_OPEN_READONLY, NULL);
    check(from, status);
    status = sqlite3_open_v2(argv[2], &to, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX, NULL);
    check(to, status);
    const char *setup = "PRAGMA page_size = 16384; PRAGMA cache_size = -16384;"
                        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN";
    check(to, sqlite3_exec(to, setup, NULL, NULL, NULL));
    sqlite3_stmt *tables =
        prepare(from, "SELECT name, sql FROM sqlite_master WHERE type = 'table' AND name LIKE 'rocpd%'");
    double spent = 0;
    while (sqlite3_step(tables) == SQLITE_ROW) {
        check(to, sqlite3_exec(to, (char *)sqlite3_column_text(tables, 1), NULL, NULL, NULL));
        spent += copy_table(from, to, (char *)sqlite3_column_text(tables, 0));
    }
    double start = cpu_seconds();
    check(to, sqlite3_exec(to, "COMMIT", NULL, NULL, NULL));
    printf("%f\n", spent + cpu_seconds() - start);
}
