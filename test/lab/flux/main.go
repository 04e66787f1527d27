// Command flux applies the manifests on its standard input with Flux's own
// library, as kustomize-controller does for one commit, and prints what it did.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/fluxcd/cli-utils/pkg/kstatus/polling"
	"github.com/fluxcd/pkg/ssa"
	"github.com/fluxcd/pkg/ssa/normalize"
	"github.com/fluxcd/pkg/ssa/utils"
	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

const group = "kustomize.toolkit.fluxcd.io"

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() error {
	flags := flag.NewFlagSet("flux", flag.ExitOnError)
	kubeconfig := flags.String("kubeconfig", "", "The lab's kubeconfig.")
	namespace := flags.String("namespace", "", "Where the objects go.")
	force := flags.Bool("force", false, "Recreate an object whose change is refused as immutable.")
	prune := flags.Bool("prune", false, "Delete the objects, as for a commit that has dropped them.")
	if err := flags.Parse(os.Args[1:]); err != nil {
		return err
	}
	log.SetLogger(logr.Discard())
	config, err := clientcmd.BuildConfigFromFlags("", *kubeconfig)
	if err != nil {
		return err
	}
	config.QPS = -1
	c, err := client.New(config, client.Options{})
	if err != nil {
		return err
	}
	objects, err := utils.ReadObjects(os.Stdin)
	if err != nil {
		return err
	}
	for _, object := range objects {
		object.SetNamespace(*namespace)
	}
	if err := normalize.UnstructuredList(objects); err != nil {
		return err
	}

	// Flux applies a ClusterClass first, and polls until it is ready.
	poller := polling.NewStatusPoller(c, c.RESTMapper(), polling.Options{})
	manager := ssa.NewResourceManager(c, poller, ssa.Owner{Field: "kustomize-controller", Group: group})
	if *prune {
		options := ssa.DefaultDeleteOptions()
		options.Inclusions = manager.GetOwnerLabels("fleet", "flux-system")
		changes, err := manager.DeleteAll(context.Background(), objects, options)
		fmt.Println(changes)
		return err
	}
	manager.SetOwnerLabels(objects, "fleet", "flux-system")
	options := controllerOptions()
	options.Force, options.WaitInterval = *force, 100*time.Millisecond
	changes, err := manager.ApplyAllStaged(context.Background(), objects, options)
	if err == nil {
		fmt.Println(changes)
	}
	return err
}

// controllerOptions are those of kustomize-controller. It obeys some annotations, and takes over what kubectl has set.
func controllerOptions() ssa.ApplyOptions {
	options := ssa.DefaultApplyOptions()
	options.ExclusionSelector = map[string]string{group + "/reconcile": "disabled", group + "/ssa": "Ignore"}
	options.IfNotPresentSelector = map[string]string{group + "/ssa": "IfNotPresent"}
	options.ForceSelector = map[string]string{group + "/force": "enabled"}
	options.Cleanup = ssa.ApplyCleanupOptions{
		Annotations: []string{"kubectl.kubernetes.io/last-applied-configuration"},
		FieldManagers: []ssa.FieldManager{
			{Name: "kubectl", OperationType: metav1.ManagedFieldsOperationApply},
			{Name: "kubectl", OperationType: metav1.ManagedFieldsOperationUpdate},
			{Name: "before-first-apply", OperationType: metav1.ManagedFieldsOperationUpdate},
			{Name: "kustomize-controller", OperationType: metav1.ManagedFieldsOperationUpdate},
		},
		Exclusions: map[string]string{group + "/ssa": "Merge"},
	}
	return options
}
