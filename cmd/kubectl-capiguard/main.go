// Command kubectl-capiguard is capiguard's plugin for kubectl.
package main

import (
	"os"

	"github.com/capiguard/capiguard/internal/cli"
	"github.com/capiguard/capiguard/preflight"
)

func main() {
	preflight.ServeIfChild()
	os.Exit(cli.Main(cli.Args(os.Args), os.Stdin, os.Stdout, os.Stderr))
}
