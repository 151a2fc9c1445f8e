"""Every message that the probe sends, with the types that it expects: result first, then arguments.

The private ones are from zw5/ane-fieldfare, tmc/apple and freedomtan/ane_pmu_profiler.
"""

from __future__ import annotations

DEVICE_FACTS = {
    "hasANE": "B",
    "numANEs": "I",
    "numANECores": "I",
    "aneArchitectureType": "@",
    "aneSubType": "@",
    "aneBoardType": "q",
    "productName": "@",
    "buildVersion": "@",
    "bootArgs": "@",
    "isVirtualMachine": "B",
    "isInternalBuild": "B",
}
PLAIN_REQUEST = (
    "requestWithInputs:inputIndices:outputs:outputIndices:weightsBuffer:perfStats:procedureIndex:"
)
STATS_REQUEST = "requestWithInputs:inputIndices:outputs:outputIndices:perfStats:procedureIndex:"

PRIVATE = {
    "_ANEDeviceInfo": {f"+{name}": types for name, types in DEVICE_FACTS.items()},
    "_ANEInMemoryModelDescriptor": {"+modelWithMILText:weights:optionsPlist:": "@ @ @ @"},
    "_ANEInMemoryModel": {
        "+inMemoryModelWithDescriptor:": "@ @",
        "-hexStringIdentifier": "@",
        "-modelAttributes": "@",
        "-compileWithQoS:options:error:": "B I @ ^@",
        "-loadWithQoS:options:error:": "B I @ ^@",
        "-evaluateWithQoS:options:request:error:": "B I @ @ ^@",
        "-unloadWithQoS:error:": "B I ^@",
    },
    "_ANEIOSurfaceObject": {"+objectWithIOSurface:": "@ ^{__IOSurface=}"},
    "_ANERequest": {
        f"+{PLAIN_REQUEST}": "@ @ @ @ @ @ @ @",
        f"+{STATS_REQUEST}": "@ @ @ @ @ @ @",
        "-perfStats": "@",
    },
    "_ANEPerformanceStats": {"-init": "@", "-stringForPerfCounter:": "@ i"},
    "_ANEPerformanceStatsIOSurface": {"+objectWithIOSurface:statType:": "@ @ q"},
    "_ANEModel": {"+modelAtURL:key:": "@ @ @", "-modelAttributes": "@"},
    "_ANEClient": {
        "+sharedConnection": "@",
        "-compileModel:options:qos:error:": "B @ @ I ^@",
        "-loadModel:options:qos:error:": "B @ @ I ^@",
        "-evaluateWithModel:options:request:qos:error:": "B @ @ @ I ^@",
        "-unloadModel:options:qos:error:": "B @ @ I ^@",
    },
}
FOUNDATION = {
    "NSObject": {"+alloc": "@", "-init": "@", "-description": "@", "-valueForKey:": "@ @"},
    "NSString": {"+stringWithUTF8String:": "@ *", "-UTF8String": "*"},
    "NSNumber": {"+numberWithLongLong:": "@ q", "+numberWithBool:": "@ B"},
    "NSData": {"+dataWithBytes:length:": "@ ^v Q", "-bytes": "^v", "-length": "Q"},
    "NSArray": {"+array": "@", "-count": "Q", "-objectAtIndex:": "@ Q"},
    "NSMutableArray": {"-addObject:": "v @"},
    "NSDictionary": {"+dictionary": "@", "-objectForKey:": "@ @"},
    "NSMutableDictionary": {"-setObject:forKey:": "v @ @"},
    "NSURL": {"+fileURLWithPath:": "@ @"},
    "NSException": {"-name": "@", "-reason": "@"},
}

TYPES = {
    method[1:]: tuple(types.split())
    for methods in (*PRIVATE.values(), *FOUNDATION.values())
    for method, types in methods.items()
}
