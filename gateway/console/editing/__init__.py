"""The pages that change `tallygate.toml`.

spans, brackets, splicing   TOML text, changed in place with its comments
source, edits/              what each edit does to the text; pure
guard                       what no edit may bring about
config_file                 reading, validating and saving
page, *_page                forms and views
"""

from gateway.console.editing import budgets_page, providers_page, routes_page
from gateway.console.site import Site


def add_pages(site: Site) -> None:
    site.add_templates(__name__)
    for module in (routes_page, providers_page, budgets_page):
        module.PAGE.add_to(site)
