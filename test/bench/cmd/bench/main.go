// Command bench starts a lab, measures capiguard in it, and prints the figures as Markdown.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/capiguard/capiguard/test/bench"
	"github.com/capiguard/capiguard/test/lab"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() error {
	plan := bench.Full
	pflag.StringSliceVar(&plan.Only, "only", nil, "Parts to run: answers, updates, burst, check, fleet, policy, deletions.")
	pflag.IntSliceVar(&plan.Fleets, "fleets", plan.Fleets, "Numbers of clusters to grow through.")
	pflag.Parse()
	if err := plan.Validate(); err != nil {
		return err
	}

	ctrl.SetLogger(logr.Discard())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	dir, err := os.MkdirTemp("", "capiguard-lab-")
	if err != nil {
		return err
	}
	l, err := lab.Start(ctx, lab.Options{Dir: dir, Progress: os.Stderr})
	if err != nil {
		return err
	}
	start := time.Now()
	report, err := bench.Run(ctx, l, plan, os.Stderr)
	if report != nil {
		fmt.Printf("%s- The run took %s.\n", report, time.Since(start).Round(time.Second))
	}
	if err := errors.Join(err, l.Stop()); err != nil {
		return fmt.Errorf("%w; the lab's logs are in %s", err, dir)
	}
	return os.RemoveAll(dir)
}
