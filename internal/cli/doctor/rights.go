package doctor

import (
	"context"
	"errors"
	"fmt"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/install"
	"github.com/capiguard/capiguard/internal/install/ping"
)

func rule(group, resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
}

// checkCoreRights covers those without which the server still starts.
func (d doctor) checkCoreRights(ctx context.Context, server ping.Server) Check {
	return d.checkRights(ctx, server, "rights", capi.MD.Group, "the server may probe Machines and write conditions", []rbacv1.PolicyRule{
		rule(capi.Machine.Group, "machines", "create"),
		rule(capi.Cluster.Group, "clusters/status", "patch"),
		rule(capi.MD.Group, "machinedeployments/status", "patch"),
		rule(capi.KCP.Group, "kubeadmcontrolplanes/status", "patch"),
	})
}

// checkRights asks the API server about each verb of each rule, in all namespaces.
func (d doctor) checkRights(ctx context.Context, server ping.Server, name, group, good string, rules []rbacv1.PolicyRule) Check {
	var lacking []string
	for _, rule := range rules {
		var verbs []string
		resource, subresource, _ := strings.Cut(rule.Resources[0], "/")
		for _, verb := range rule.Verbs {
			review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
				User: server.Account, Groups: server.Groups,
				ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: verb, Group: rule.APIGroups[0], Resource: resource, Subresource: subresource},
			}}
			if err := d.client.Create(ctx, review); err != nil {
				return unchecked(name, err)
			} else if !review.Status.Allowed {
				verbs = append(verbs, verb)
			}
		}
		if verbs != nil {
			lacking = append(lacking, strings.Join(verbs, ", ")+" on "+rule.Resources[0])
		}
	}
	if lacking == nil {
		return passed(name, good)
	}
	check := failed(name, "the server lacks "+strings.Join(lacking, "; "))
	var err error
	if check.Grant, err = grant(install.Name+"-"+group, server.Account, rules); err != nil {
		return unchecked(name, err)
	}
	return check
}

// grant holds every rule and not just the missing ones, so that applying it over an earlier one takes nothing away.
func grant(name, account string, rules []rbacv1.PolicyRule) (string, error) {
	subject := rbacv1.Subject{Kind: rbacv1.UserKind, APIGroup: rbacv1.GroupName, Name: account}
	if rest, ok := strings.CutPrefix(account, "system:serviceaccount:"); ok {
		subject = rbacv1.Subject{Kind: rbacv1.ServiceAccountKind}
		subject.Namespace, subject.Name, _ = strings.Cut(rest, ":")
	}
	encode := func(kind string, fields map[string]any) ([]byte, error) {
		fields["apiVersion"], fields["kind"], fields["metadata"] = rbacv1.SchemeGroupVersion.String(), kind, map[string]string{"name": name}
		return yaml.Marshal(fields)
	}
	role, errRole := encode("ClusterRole", map[string]any{"rules": rules})
	binding, errBinding := encode("ClusterRoleBinding", map[string]any{
		"roleRef": rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: name}, "subjects": []rbacv1.Subject{subject},
	})
	return fmt.Sprintf("---\n%s---\n%s", role, binding), errors.Join(errRole, errBinding)
}
