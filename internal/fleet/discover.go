package fleet

import (
	"context"
	"errors"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// DiscoverControlPlanes adds every provider's control plane that is served to the known kinds.
// It needs no right: without that to read CRDs, it takes the version that the API server prefers.
func DiscoverControlPlanes(ctx context.Context, served discovery.DiscoveryInterface, reader client.Reader) error {
	groups, err := served.ServerGroups()
	if err != nil {
		return err
	}
	i := slices.IndexFunc(groups.Groups, func(group metav1.APIGroup) bool { return group.Name == kinds.ControlPlaneGroup })
	if i < 0 {
		return nil
	}
	for _, version := range groups.Groups[i].Versions {
		resources, err := served.ServerResourcesForGroupVersion(version.GroupVersion)
		if err != nil {
			continue // A version that is going away.
		}
		for _, resource := range resources.APIResources {
			kind := kinds.ControlPlaneByContract(schema.GroupVersionKind{Group: kinds.ControlPlaneGroup, Version: version.Version, Kind: resource.Kind})
			if kind == nil || strings.Contains(resource.Name, "/") || kinds.Preferred(kind.GroupKind()) != nil {
				continue
			}
			if used, err := capi.ContractKind(ctx, reader, kind.GroupKind()); err == nil {
				kind.GroupVersionKind = used
			} else if errors.Is(err, capi.ErrNotInstalled) {
				continue
			}
			kind.Resource = resource.Name
			kinds.Add(*kind)
		}
	}
	return nil
}
