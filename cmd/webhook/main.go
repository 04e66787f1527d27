// Command webhook is capiguard's server.
package main

import (
	"os"

	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/capiguard/capiguard/internal/server"
	"github.com/capiguard/capiguard/preflight"
)

func main() {
	preflight.ServeIfChild()
	if server.NewCommand().ExecuteContext(ctrl.SetupSignalHandler()) != nil {
		os.Exit(1)
	}
}
