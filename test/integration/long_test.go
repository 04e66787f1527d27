package integration

import (
	"flag"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var onlyLong = flag.Bool("long", false, "Run exactly the tests that -short skips.")

// long moves a test from "make test" to "make test-long".
func long(t *testing.T) {
	t.Helper()
	require.Contains(t, longTests(), t.Name(), "-long finds only a call of long that stands directly in a top-level test")
	if testing.Short() {
		t.Skip("make test-long runs it")
	}
}

// longTests reads their names from the source, since go test must know them before any test starts.
var longTests = sync.OnceValue(func() (names []string) {
	for _, path := range must(filepath.Glob("*_test.go")) {
		for _, declaration := range must(parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)).Decls {
			if function, ok := declaration.(*ast.FuncDecl); ok && slices.ContainsFunc(function.Body.List, callsLong) {
				names = append(names, function.Name.Name)
			}
		}
	}
	return names
})

func callsLong(statement ast.Stmt) bool {
	call, ok := statement.(*ast.ExprStmt)
	return ok && types.ExprString(call.X) == "long(t)"
}

// selectTests limits the next m.Run to these top-level tests.
func selectTests(names []string) error {
	return flag.Set("test.run", "^("+strings.Join(names, "|")+")$")
}

func TestTheLongTestsAreFoundInTheSource(t *testing.T) {
	assert.Contains(t, longTests(), "TestChaos")
	assert.NotContains(t, longTests(), t.Name())
}
