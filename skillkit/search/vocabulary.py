"""English word lists that connect the words of requests to those of skill descriptions."""

import re
from collections import defaultdict

from skillkit.search.analyzer import extract_terms

# Words of conversation, of small edits and of programming in general. They help to choose between
# skills on one subject, but do not identify the subject.
GENERIC_TERMS = frozenset(
    extract_terms(
        """
        add afternoon again agree alright answer anybody anywhere approach argument array awesome
        book boolean bottom bring btw build bye call cant case change character chat check cheers
        choose class close code command comment constant contain continue convert cool copy correct
        count create date dear decrease default define delete depend describe dict dictionary
        difference directory dont double drop earlier eat element else end evening everybody
        excellent feel field file finish fix folder folks follow food forget friday friend function
        game generate gonna good gotta guy half hang happen hard hear hello hmm hold home hour house
        huge idk ignore im import increase input insert install instead integer item ive key kind
        latest leave left length letter level lgtm life limit line list lol long longer loop lot
        message method middle mind minute mistake monday month morning move nah name night noon nope
        number object oops open operator option order output pair paragraph parameter path person
        pick play pls plz point previous print proceed program project question quite read redo
        remember remind remove rename repeat replace reply rest result retry return run saturday
        save script second send sentence set short shorter side single sit size skip somebody
        somewhere sort sound speak stand start statement step stop string sudden suddenly sunday
        swap syntax table tbh text thats third thursday thx time tiny title today tonight top touch
        translate tuesday turn twice type u ugh undo update ur user value variable version wait
        wanna watch weather wednesday weekend welcome whats wont word world wow write wrong yeah
        year yep yup
        """
    )
)

# Words that more than a fifth of public skills contain. They can be the subject of a short prompt,
# but a long one about any technical work has many of them.
TECHNICAL_TERMS = frozenset(
    extract_terms(
        """
        accept access action active against agent ai analysis apache api app application apply
        architecture author auto automatic avoid base bash behavior block boundary cause clear cli
        client com common community component config configure confirm connect content context
        control core cover criteria critic cross custom data database decision deploy description
        design detect developer direct doc document domain enable engine environment error event
        execute exists expect expert explicit export external extract fail failure false feature
        filter flag flow format framework github group guide handle high https id identify implement
        index instruction integration issue json language library link live load local log low
        manage manual map match max md metric miss mode model multi multiple network node non note
        optimize overview package page pass pattern perform permission pipeline plan platform post
        practice pre prefer present process produce product prompt public python quality query rate
        recommended record reference relevant report request required resource response review route
        rule safe safety scale scope search section secure select separate server service setup
        share skill source standard state status strategy structure style substitute success summary
        support system target task template test token tool track treat trigger true url usage
        validate verify vs workflow
        """
    )
)

# A query that has a word on the left also matches the words on the right. Requests tend to name a
# symptom, a product or an abbreviation, where descriptions name the activity or the category.
_SYNONYM_RULES = """
broken broke crash segfault traceback stacktrace exception panic fatal => debug bug error
throws hangs freezes glitch buggy deadlock undefined nan null errno enoent => debug bug
reproduce repro misbehave incorrect mysteriously randomly => debug bug
fails flaky weird stuck dies intermittent unexpected regression => debug failure
bug error troubleshoot diagnose investigate culprit => debug
slow sluggish laggy lag faster speed forever latency bottleneck perf => performance optimize
stutter janky jank unresponsive snappy bloated shrink oom => performance optimize
clunky hacky verbose => refactor simplify
messy mess tidy cleanup spaghetti unreadable readable => refactor simplify
overengineered complicated complex => refactor simplify
convoluted duplicated untangle tangled nested restructure => refactor simplify
refactor => simplify
simplify simpler => refactor
hack hacker exploit vulnerable vuln unsafe safe insecure attacker breach => security
injection xss csrf ssrf password leak cve owasp pentest sanitize => security
credentials harden secret => security
login signin logout oauth sso jwt auth => authentication
signup register => registration signup
pr => pull review
diff patch critique feedback => review
conflict => merge git
proofread typos spelling wordy reword rephrase => grammar edit writing
commit rebase squash branch stash merge push bisect reflog unstage => git
github gh => github gh
ci cicd jenkins circleci => pipeline ci
ship release rollout prod publish hosting => deploy production launch
deploy => deployment
outage downtime oncall pager sev postmortem => incident
adr => decision architecture
docs readme docstring changelog wiki handbook guide => documentation
spec prd requirements rfc proposal => specification spec
specification => spec
roadmap milestone prioritize backlog epic => plan
todo chore subtask => task
ticket => issue
issue => ticket
brainstorm ideate => idea
idea => brainstorm
coverage pytest jest vitest junit unittest tdd mock qa untested => test
e2e selenium cypress puppeteer headless click => playwright browser
chrome firefox safari localhost => browser
website site webpage homepage => web page
webapp => web application
app => application
ui ux css tailwind layout button navbar sidebar modal dropdown widget => frontend interface ui
padding margin spacing hover tooltip react vue svelte => frontend ui
frontend => ui
phone iphone android ios tablet => mobile responsive
a11y blind colorblind wcag aria contrast => accessibility
mockup wireframe figma redesign restyle => design
prettier beautiful stylish polish boring bland ugly sleek fancy dated => design style aesthetic
colour palette => color theme
font typeface => typography
logo => brand
flyer banner brochure => poster
picture pic photo screenshot png jpg jpeg icon thumbnail => image
artwork illustration drawing wallpaper => art image
meme animated => gif
clip movie mp4 youtube footage => video
mp3 wav recording podcast voice narration => audio speech
transcribe subtitles => transcript transcription
deck slide powerpoint ppt pptx keynote => presentation slide pptx
presentation => slide
excel xlsx xls sheet workbook csv tsv pivot vlookup formula => spreadsheet
spreadsheet => sheet excel xlsx
docx doc letterhead redline => document docx
scanned => ocr
combine concatenate => merge
chart plot graph histogram heatmap viz => visualization chart
flowchart uml => diagram
dataset dataframe pandas rows columns => data
stats significant correlation => statistics
kpi => metrics
predict projection => forecast
db postgres mysql sqlite orm schema => database sql
postgres psql => postgresql
mongo => mongodb
query => sql
endpoint route graphql grpc webhook => api
swagger => openapi
k8s pod kubectl helm => kubernetes
kubernetes => k8s
dockerfile container => docker
infra terraform iac => infrastructure
ec2 s3 lambda => aws
js => javascript
ts => typescript
py => python
golang => go
shell sh zsh => bash
terminal => cli
repo codebase => repository
config settings => configuration
env => environment
deps => dependency
upgrade bump outdated deprecated => migration upgrade
migrate => migration
boilerplate bootstrap starter => scaffold template
i18n l10n multilingual => localization translation
ml => machine learning
llm chatgpt gpt chatbot => llm ai
finetune => tuning
scrape crawl => scraping extract
monitor alert logs uptime => observability monitoring
mail inbox gmail outlook => email
schedule appointment => calendar meeting
agenda attendees => meeting
recap tldr summarise summarize => summary
announce newsletter memo => communication announcement
blog essay => article content
tweet linkedin instagram tiktok twitter facebook => social
headline tagline slogan => copy copywriting
ad advert ppc => advertising
promote => marketing
traffic ranking backlinks => seo
charge cheap expensive discount => pricing cost
bill spend budget => cost billing
pay paid checkout refund => payment
cancel unsubscribe => churn
convert funnel => conversion
rival => competitor
competitor => competitive
client buyer => customer
angry furious unhappy complain => complaint
poll questionnaire => survey
hire candidate applicant => recruiting hiring
salary => compensation
cv => resume
agreement nda clause lawyer => contract legal
gdpr pii hipaa => privacy compliance
money cash revenue profit expenses => financial
paper manuscript journal => literature publication
cite bibliography => citation
trip vacation holiday itinerary flight => travel
teach tutorial => learn
organise => organize
optimise => optimize
analyse analyze => analysis
visualise => visualize
verify confirm => verification
subagent => agent
"""

# Expressions whose own words are too common to identify a skill, by the word that they mean.
_IDIOMS = {
    "broken": r"(?:(?:does|did|is|are|wo)n['’]?t|not|stopped|no longer)"
    r" (?:work|load|start|compil|runn?|respond)(?:ing|e|s)?"
    r"|(?:goes|went|going|comes? out|what'?s|what is) wrong|blows? up|blew up|root cause",
    "slow": r"tak(?:es|ing) (?:like |about )?(?:ages|too long|so long|\d+ ?(?:s|sec|min)\w*)",
    "review": r"look (?:\w+ )?over|once.over|sanity.check|second pair of eyes",
    "refactor": r"clean (?:\w+ )?up|hard to (?:read|follow)|copy.past\w+|tech debt",
    "plan": r"break (?:\w+ ){0,3}(?:down|into)|where (?:do i|to) (?:even )?(?:start|begin)",
    "brainstorm": r"think (?:\w+ )?through|(?:kick|bounce) (?:around|ideas)|flesh (?:\w+ )?out",
    "verify": r"double.check",
    "launch": r"go(?:es|ing)? live|roll (?:\w+ )?out",
    "documentation": r"write (?:\w+ )?(?:up|down)",
    "frontend": r"dark mode|landing page",
    "docx": r"word (?:doc|document|file)s?",
}
_IDIOM = re.compile(
    r"\b(?:{})\b".format("|".join(f"(?P<{word}>{pattern})" for word, pattern in _IDIOMS.items())),
    re.IGNORECASE,
)


def expand_idioms(text: str) -> str:
    """Return `text` with the meaning of each known idiom inserted after it."""
    return _IDIOM.sub(lambda match: f"{match[0]} {match.lastgroup}", text)


def _parse_synonym_rules(rules: str) -> dict[str, list[str]]:
    synonyms = defaultdict[str, set[str]](set)
    for line in rules.strip().splitlines():
        sources, targets = map(extract_terms, line.split("=>"))
        for source in sources:
            synonyms[source].update(targets)
    return {source: sorted(targets - {source}) for source, targets in synonyms.items()}


SYNONYMS = _parse_synonym_rules(_SYNONYM_RULES)
