"""Files of typed items, as the AWS CLI, NoSQL Workbench and other tools write them."""
