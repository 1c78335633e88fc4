"""DynamoDB's operations on whole tables."""

from tests.sim.errors import invalid, refuse_unsimulated
from tests.sim.settings_api import tags_in

MAX_NAMES = 100


def create_table(catalog, request):
    types = {entry["AttributeName"]: entry["AttributeType"] for entry in request["AttributeDefinitions"]}
    indexes = {
        field: request[field] for field in ("GlobalSecondaryIndexes", "LocalSecondaryIndexes") if field in request
    }
    _check_creation(request, types, indexes)
    tags, stream = tags_in(request), request.get("StreamSpecification", {})
    table = catalog.create(
        request["TableName"],
        key={entry["AttributeName"]: types[entry["AttributeName"]] for entry in request["KeySchema"]},
        stream=stream.get("StreamViewType") if stream.get("StreamEnabled") else None,
        read_capacity=request.get("ProvisionedThroughput", {}).get("ReadCapacityUnits"),
    )
    table.max_read_units = request.get("OnDemandThroughput", {}).get("MaxReadRequestUnits")
    table.warm_read_units = request.get("WarmThroughput", {}).get("ReadUnitsPerSecond")
    table.max_write_units = request.get("OnDemandThroughput", {}).get("MaxWriteRequestUnits", -1)
    table.write_capacity = request.get("ProvisionedThroughput", {}).get("WriteCapacityUnits")
    table.index_key_types = {name: kind for name, kind in types.items() if name not in table.key_types}
    table.tags = tags
    table.settings = indexes | _settings(request, table)
    return {"TableDescription": _description(table)}


def _check_creation(request, types, indexes):
    if not all(indexes.values()):
        raise invalid("A list of indexes may not be empty")
    keyed = [request, *(index for listed in indexes.values() for index in listed)]
    if {part["AttributeName"] for each in keyed for part in each["KeySchema"]} != types.keys():
        raise invalid("AttributeDefinitions must define exactly the attributes that are used in keys")
    on_demand = request.get("BillingMode") == "PAY_PER_REQUEST"
    for each in (request, *indexes.get("GlobalSecondaryIndexes", ())):
        if ("ProvisionedThroughput" in each) == on_demand:
            raise invalid("ProvisionedThroughput is required when provisioned, and forbidden when on demand")


def _settings(request, table):
    settings = {}
    if request.get("DeletionProtectionEnabled"):
        settings["DeletionProtectionEnabled"] = True
    if "TableClass" in request:
        settings["TableClassSummary"] = {"TableClass": request["TableClass"]}
    if (encryption := request.get("SSESpecification", {})).get("Enabled"):
        managed = table.arn.replace(":dynamodb:", ":kms:").replace(f"table/{table.name}", "key/aws-managed")
        key = encryption.get("KMSMasterKeyId", managed)
        settings["SSEDescription"] = {"Status": "ENABLED", "SSEType": "KMS", "KMSMasterKeyArn": key}
    return settings


def delete_table(catalog, request):
    description = _description(catalog.table(request["TableName"]))
    catalog.delete(request["TableName"])
    return {"TableDescription": description | {"TableStatus": "DELETING"}}


def describe_table(catalog, request):
    return {"Table": _description(catalog.table(request["TableName"]))}


def list_tables(catalog, request):
    remaining = [name for name in catalog.names() if name > request.get("ExclusiveStartTableName", "")]
    page = remaining[: min(request.get("Limit", MAX_NAMES), catalog.world.faults.listing_page_size)]
    return {"TableNames": page} | ({"LastEvaluatedTableName": page[-1]} if len(page) < len(remaining) else {})


def update_table(catalog, request):
    refuse_unsimulated(request, *sorted(request.keys() - {"TableName", "StreamSpecification"}))
    table = catalog.table(request["TableName"])
    if request["StreamSpecification"]["StreamEnabled"]:
        table.enable_stream(request["StreamSpecification"].get("StreamViewType"))
    else:
        table.disable_stream()
    return {"TableDescription": _description(table)}


def key_schema(table):
    roles = zip(table.key_types, ("HASH", "RANGE"), strict=False)
    return [{"AttributeName": name, "KeyType": role} for name, role in roles]


def _description(table):
    capacity = table.read_capacity or 0
    description = {
        "TableName": table.name,
        "TableArn": table.arn,
        "TableId": table.table_id,
        "TableStatus": "ACTIVE",
        "CreationDateTime": float(table.created_at),
        "KeySchema": key_schema(table),
        # In name order, as on AWS: only KeySchema says which is the partition key.
        "AttributeDefinitions": [
            {"AttributeName": name, "AttributeType": kind}
            for name, kind in sorted((table.key_types | table.index_key_types).items())
        ],
        "ProvisionedThroughput": {
            "NumberOfDecreasesToday": 0,
            "ReadCapacityUnits": capacity,
            "WriteCapacityUnits": table.write_capacity or 0,
        },
        "TableSizeBytes": table.size if table.reported_size is None else table.reported_size,
        "ItemCount": table.count if table.reported_count is None else table.reported_count,
    }
    if table.read_capacity is None:
        description["BillingModeSummary"] = {"BillingMode": "PAY_PER_REQUEST"}
    if table.max_read_units is not None or table.max_write_units > 0:
        description["OnDemandThroughput"] = {
            "MaxReadRequestUnits": table.max_read_units or -1,
            "MaxWriteRequestUnits": table.max_write_units,
        }
    if table.warm_read_units is not None:
        description["WarmThroughput"] = {
            "ReadUnitsPerSecond": table.warm_read_units,
            "WriteUnitsPerSecond": 4000,
            "Status": "ACTIVE",
        }
    if table.stream:
        description |= {"LatestStreamArn": table.stream.arn, "LatestStreamLabel": table.stream.label}
    if table.streaming:
        description["StreamSpecification"] = {"StreamEnabled": True, "StreamViewType": table.stream.view}
    description |= table.settings
    if indexes := table.settings.get("GlobalSecondaryIndexes"):
        # An index that is billed on demand reports 0 units, which CreateTable would refuse.
        state = {"IndexStatus": "ACTIVE", "ProvisionedThroughput": {"ReadCapacityUnits": 0, "WriteCapacityUnits": 0}}
        description["GlobalSecondaryIndexes"] = [state | index for index in indexes]
    return description
