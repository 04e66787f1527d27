package history_test

import (
	"fmt"
	"log"
	"time"

	"github.com/capiguard/capiguard/history"
)

// deployment is a MachineDeployment as "kubectl get -o json" prints it, cut short.
var deployment = []byte(`{
  "apiVersion": "cluster.x-k8s.io/v1beta2",
  "kind": "MachineDeployment",
  "metadata": {
    "name": "shop-workers",
    "annotations": {
      "capiguard.io/revision": "2",
      "capiguard.io/history": "{\"v\":1,\"apiVersion\":\"cluster.x-k8s.io/v1beta2\",\"name\":\"shop-workers\",` +
	`\"current\":{\"spec\":{\"template\":{\"spec\":{\"version\":\"v1.35.0\"}}}},\"revisions\":[` +
	`{\"revision\":2,\"user\":\"ben\",\"effect\":\"Rollout\",\"prior\":{\"spec\":{\"template\":{\"spec\":{\"version\":\"v1.34.3\"}}}}},` +
	`{\"revision\":1,\"user\":\"ana\",\"effect\":\"Initial\"}]}"
    }
  },
  "spec": {"replicas": 2, "template": {"spec": {"version": "v1.35.0"}}}
}`)

func ExampleRead() {
	h, err := history.Read(deployment)
	if err != nil {
		log.Fatal(err)
	}
	for _, entry := range h.Revisions {
		fmt.Println(entry.Revision, entry.Effect, entry.User)
	}
	// Output:
	// 2 Rollout ben
	// 1 Initial ana
}

func ExampleHistory_At() {
	h, err := history.Read(deployment)
	if err != nil {
		log.Fatal(err)
	}
	fields, err := h.At(1)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(fields))
	// Output: {"spec":{"template":{"spec":{"version":"v1.34.3"}}}}
}

func ExampleCompare() {
	proposed := []byte(`{
	  "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "MachineDeployment",
	  "spec": {"replicas": 5, "template": {"metadata": {"labels": {"example.com/tier": "batch"}}, "spec": {"version": "v1.35.1"}}}
	}`)
	difference, err := history.Compare(deployment, proposed)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(difference.Effect)
	for _, change := range difference.Changes {
		fmt.Printf("%s becomes %s (%s)\n", change.Field(), change.To, change.Effect)
	}
	// Output:
	// Rollout
	// spec.template.metadata.labels[example.com/tier] becomes "batch" (InPlace)
	// spec.template.spec.version becomes "v1.35.1" (Rollout)
}

func ExampleRecord() {
	updated := []byte(`{
	  "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "MachineDeployment",
	  "metadata": {"name": "shop-workers", "annotations": {"kubernetes.io/change-cause": "settle first"}},
	  "spec": {"replicas": 2, "template": {"spec": {"version": "v1.35.0", "minReadySeconds": 30}}}
	}`)
	result, err := history.Record(history.Write{OldObject: deployment, Object: updated, User: "ana", Time: time.Now()})
	if err != nil {
		log.Fatal(err)
	}
	// A webhook would answer with result.Patch and result.Warnings.
	for _, entry := range result.Added {
		fmt.Printf("%d %s by %s: %s\n%s\n", entry.Revision, entry.Effect, entry.User, entry.Cause, entry.Prior)
	}
	// Output:
	// 3 InPlace by ana: settle first
	// {"spec":{"template":{"spec":{"minReadySeconds":null}}}}
}
