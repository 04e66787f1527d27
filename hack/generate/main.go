// Command generate writes the webhook configurations, the server's and CI's rights and
// the admission policies into config, from internal/kinds and
// internal/install/shipped. Then it copies into the Helm chart what that shares
// with config. It runs in the root of the checkout.
package main

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"

	"github.com/aymanbagabas/go-udiff"
)

// files are contents by path.
type files map[string][]byte

func main() {
	verify := flag.Bool("verify", false, "Write nothing, and fail if a file is out of date.")
	flag.Parse()
	if err := run(*verify); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(verify bool) error {
	// The chart's files are built from config as it is on disk, so that comes first.
	for _, generate := range []func() (files, error){configFiles, chartFiles} {
		generated, err := generate()
		for _, path := range slices.Sorted(maps.Keys(generated)) {
			if verify {
				err = errors.Join(err, compare(path, generated[path]))
			} else {
				err = errors.Join(err, os.WriteFile(path, generated[path], 0o644))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func compare(path string, want []byte) error {
	got, err := os.ReadFile(path)
	if diff := udiff.Unified(path, "generated", string(got), string(want)); err == nil && diff != "" {
		return fmt.Errorf("%s is out of date: run make generate\n%s", path, diff)
	}
	return err
}

func header(source string) []byte {
	return fmt.Appendf(nil, "# Code generated from %s by make generate. DO NOT EDIT.\n", source)
}
