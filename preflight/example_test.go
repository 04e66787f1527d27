package preflight_test

import (
	"context"
	"fmt"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/preflight"
)

func ExampleChecker_Check() {
	// Any controller-runtime client will do. Behind this one, the provider refuses a slow disk.
	c := apiServer(func(_ context.Context, clone client.Object) error {
		if kindOf(clone) == "AWSMachine" {
			return fromWebhook(invalid(slowDisk()))
		}
		return nil
	})

	result := preflight.NewChecker(c, preflight.Options{}).Check(context.Background(), preflight.Subject{Owner: md()})

	fmt.Println(result.Verdict(), result.Condition(nil).Reason)
	for _, finding := range result {
		fmt.Println(strings.ReplaceAll(finding.String(), ": ", ":\n"))
	}
	// Output:
	// Denied InfrastructureDenied
	// the AWSMachine cloned from AWSMachineTemplate large is denied:
	// spec.rootVolume.throughput:
	// throughput must be between 125 Mib/s and 2000 MiB/s (webhook validation.awsmachine.infrastructure.cluster.x-k8s.io)
	// the KubeadmConfig cloned from KubeadmConfigTemplate join is admitted
	// its Machine is admitted
}
