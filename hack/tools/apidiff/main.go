// Command apidiff prints the incompatible changes to packages between two source trees.
//
// It differs from golang.org/x/exp/cmd/apidiff in reading the compiler's export
// data. That command type-checks all of Kubernetes again for every package.
package main

import (
	"errors"
	"fmt"
	"go/types"
	"os"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"
)

func main() {
	if len(os.Args) < 4 {
		fmt.Fprintln(os.Stderr, "usage: apidiff OLD-TREE NEW-TREE IMPORT-PATH...")
		os.Exit(2)
	}
	paths := os.Args[3:]
	before, errBefore := load(os.Args[1], paths)
	after, errAfter := load(os.Args[2], paths)
	if err := errors.Join(errBefore, errAfter); err != nil {
		fmt.Fprintln(os.Stderr, "apidiff:", err)
		os.Exit(1)
	}
	for _, path := range paths {
		for _, change := range apidiff.Changes(before[path], after[path]).Changes {
			if !change.Compatible {
				fmt.Printf("%s.%s\n", before[path].Name(), change.Message)
			}
		}
	}
}

func load(tree string, paths []string) (map[string]*types.Package, error) {
	loaded, err := packages.Load(&packages.Config{Dir: tree, Mode: packages.NeedName | packages.NeedTypes}, paths...)
	byPath := map[string]*types.Package{}
	for _, p := range loaded {
		byPath[p.PkgPath] = p.Types
		for _, problem := range p.Errors {
			err = errors.Join(err, fmt.Errorf("in %s: %w", tree, problem))
		}
	}
	return byPath, err
}
