// Package integration tests the built programs against the lab.
//
// Each test has a namespace of its own. Tests that stop a part of the lab do
// not call t.Parallel, so they run alone, before the rest.
package integration

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	"github.com/capiguard/capiguard/preflight"
	"github.com/capiguard/capiguard/test/lab"
)

var (
	env *lab.Lab
	// raced are built with the race detector. In the tests themselves it would only cost time.
	raced []string
)

func TestMain(m *testing.M) {
	preflight.ServeIfChild()
	flag.Func("race-program", "Build webhook or kubectl-capiguard with the race detector. It can be repeated.", func(program string) error {
		raced = append(raced, program)
		return nil
	})
	flag.Parse()
	dir, err := os.MkdirTemp("", "capiguard-lab-")
	if err == nil {
		err = runInLab(m, dir)
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "%v\nThe lab's logs are in %s\n", err, filepath.Join(dir, "logs"))
		os.Exit(1)
	}
	os.RemoveAll(dir)
}

func runInLab(m *testing.M, dir string) (err error) {
	log, err := os.Create(filepath.Join(dir, "simulator.log"))
	if err != nil {
		return err
	}
	defer log.Close()
	ctrl.SetLogger(zap.New(zap.WriteTo(log)))

	if *onlyLong {
		if err := selectTests(longTests()); err != nil {
			return err
		}
	}
	ctx := context.Background()
	if env, err = lab.Start(ctx, lab.Options{Dir: dir, Race: raced, Stretch: stretch, Progress: os.Stderr}); err != nil {
		return err
	}
	if err = installHouseRules(ctx); err == nil && m.Run() != 0 {
		err = errors.New("tests failed")
	}
	return errors.Join(err, env.Stop(), checkServerLogs(dir))
}

// checkServerLogs finds what fails no request: a data race, a recovered panic, or a secret in a log.
func checkServerLogs(dir string) error {
	logs, err := filepath.Glob(filepath.Join(dir, "logs", lab.Capiguard+"*.log"))
	for _, path := range logs {
		content, readErr := os.ReadFile(path)
		err = errors.Join(err, readErr)
		for _, sign := range []string{"DATA RACE", "panic", secretContent} {
			if bytes.Contains(content, []byte(sign)) {
				err = errors.Join(err, fmt.Errorf("%s holds %q", path, sign))
			}
		}
	}
	return err
}
