package secrets

import (
	"regexp"
	"strings"

	"k8s.io/utils/lru"
)

// traits are what the name of a field, an argument or a variable says about its value.
type traits struct {
	secret bool
	// zone is the one that the name opens, or typed.
	zone zone
	// aboutMachines is for the typed parts of an object that otherwise holds bootstrap configuration.
	aboutMachines bool
	// reference is for an object that names a Secret.
	reference bool
	// prose has several lines, and is no file.
	prose bool
	// mayLookRandom is for identifiers, checksums and public keys.
	mayLookRandom bool
	address       bool
	// choice names one of a program's own features, and setting does so in a field of a bootstrap configuration.
	choice, setting bool
	// resource names an image, a size or a location.
	resource bool
}

// anyOf matches a name whose words are in lower case, with a hyphen between them.
func anyOf(patterns ...string) *regexp.Regexp { return regexp.MustCompile(strings.Join(patterns, "|")) }

var (
	secretName = anyOf(
		`passw|pass-?phrase|secret|token|credential|protected|connection-?string|role-?id|webhook-url`,
		`command|scripts?$|(user|custom|vendor)-?data|cloud-?config|additional-config|(config|strategic)-patches|data-?source`,
		`(^|-)(pass|pwd?|creds?|cmd|pin|psk|dsn|salt|bearer|sas|pat)(-|$)|(^|-)(auth|authorization|cookie|sig|signature)$`,
		`(api|access|private|license|ssh|auth)-?key|-keys?$|^(content|data|string-data)$`)
	// pointerName only points to a secret, describes one, or is that of a key that is no secret.
	pointerName = anyOf(
		`(^|-)(names?|refs?|from|files?|path|dir|namespace|type|format|backend|provider|prefix|arn|mode|count)$`,
		`(^|-)(seconds|ttl|timeout|duration|expiration|period)$|(public|authorized|topology|label)-keys?$`,
		`(^|-)(version|rotation)$|^http-tokens$`)

	zoneNames = map[zone]*regexp.Regexp{
		public:      anyOf(`^(labels|match-labels|match-expressions|taints)$`),
		environment: anyOf(`(^|-)(envs?|env-vars|environment(-variables)?)$`),
		userNamed: anyOf(
			`(^|-)(annotations|variables|overrides|tags|settings|parameters|properties|values|headers|attributes|extensions)$`,
			`-metadata$|^custom-|^extra-(config|specs)$`),
		bootstrap: anyOf(`(^|-)(args?|arguments|flags|options|config|configuration|config-spec|cloud-init|ignition)$`),
	}
	aboutMachines = anyOf(`^(api-version|kind|metadata|status|machine-|infrastructure-template|rollout|remediation|update-strategy)`)

	referenceName = anyOf(`(^|-)(secret|ref|config-map)$`)
	proseName     = anyOf(`^(description|enabled-if|message|rule)$`)
	randomName    = anyOf(
		`(public|authorized)-keys?$|(^|-)(checksum|hash|hashes|digest|sha\d*|commit|revision|thumbprint|fingerprint|arn|uid)(-|$)`,
		`(^|-)(network|subnet|vpc|security-group)s?(-ids?)?$|(^|-)(project|tenant|subscription|cluster|pool|client)-ids?$`)
	addressName = anyOf(`(^|-)(proxy|url|addr|address|host|endpoint|server)s?$`)
	choiceName  = anyOf(
		`(^|-)(gates|plugins|labels|taints|cipher-suites|cloud-provider|authorization-mode|runtime-config|tls-min-version)$`,
		`(^|-)(eviction-(hard|soft)|(kube|system)-reserved|skip-phases|ignore-preflight-errors|(disable|disabled)-components)$`)
	settingName = anyOf(
		`^(type|format|encoding|owner|controllers|disable|cni|filesystem|table-type)$|-(type|policy|driver|algorithm)$`)
	resourceName = anyOf(
		`(^|-)(image|ami)(-(id|name|repository|tag|version))?$|(instance|machine)-type$|vm-size$|(^|-)flavor$`,
		`(^|-)(region|zone|location|failure-domain|ssh-key-name)s?$`)

	// wordBreak finds where a word of a name begins, also after an acronym as in rootCAKey.
	wordBreak = regexp.MustCompile(`([a-z\d])([A-Z])|([A-Z])([A-Z][a-z]{2})`)
	notInWord = regexp.MustCompile(`[^a-z\d]+`)

	// knownNames spare each write the regular expressions: objects use the same few hundred names.
	knownNames = lru.New(4096)
)

// maxName keeps the names of a hostile object from filling the memory. No API has a longer one.
const maxName = 320

func traitsOf(name string) traits {
	if known, found := knownNames.Get(name); found {
		return known.(traits)
	}
	words := strings.ToLower(wordBreak.ReplaceAllString(name, "$1$3-$2$4"))
	words = strings.Trim(notInWord.ReplaceAllString(words, "-"), "-")
	t := traits{
		secret:        secretName.MatchString(words) && !pointerName.MatchString(words),
		aboutMachines: aboutMachines.MatchString(words), reference: referenceName.MatchString(words), prose: proseName.MatchString(words),
		mayLookRandom: randomName.MatchString(words), address: addressName.MatchString(words),
		choice: choiceName.MatchString(words), setting: settingName.MatchString(words), resource: resourceName.MatchString(words),
	}
	for opened, pattern := range zoneNames {
		if pattern.MatchString(words) {
			t.zone = max(t.zone, opened)
		}
	}
	if len(name) <= maxName {
		knownNames.Add(strings.Clone(name), t)
	}
	return t
}

// describes reports whether a value is the harmless thing that its name promises.
func (t traits) describes(value string, in zone) bool {
	return t.resource && resourceID.MatchString(value) && !urlPath.MatchString(value) ||
		(t.choice || t.setting && in == bootstrap) && isChoices(value)
}
