// A stand-in for AppleNeuralEngine.framework and IOSurface, on GNU's Objective-C runtime.
//
// It is as strict as the reports say the real one is, and it really convolves, with the weights
// that it is given and padded rows. STANDIN_FAULTS lists ways to misbehave; STANDIN_LOG is a file
// that receives one line for each step.

#import <Foundation/Foundation.h>
#include <objc/runtime.h>
#include <signal.h>
#include <unistd.h>

static _Bool fault(const char *name) {
    const char *faults = getenv("STANDIN_FAULTS");
    return faults && strstr(faults, name);
}

static void note(const char *step) {
    FILE *log = fopen(getenv("STANDIN_LOG"), "a");
    fprintf(log, "%s\n", step);
    fclose(log);
}

static _Bool fail(NSError **error, NSString *why) {
    NSDictionary *info = [NSDictionary dictionaryWithObject:why forKey:NSLocalizedDescriptionKey];
    *error = [NSError errorWithDomain:@"com.apple.appleneuralengine" code:1 userInfo:info];
    return 0;
}

static void require(_Bool condition, NSString *what) {
    if (!condition) [NSException raise:NSInvalidArgumentException format:@"expected %@", what];
}

// IOSurface. The keys differ from their names, so only a caller that reads the symbols gets them.

struct __IOSurface { char *bytes; long size; int locks; };
NSString *kIOSurfaceWidth = @"w", *kIOSurfaceHeight = @"h", *kIOSurfaceBytesPerElement = @"e",
         *kIOSurfaceBytesPerRow = @"r", *kIOSurfaceAllocSize = @"s", *kIOSurfacePixelFormat = @"f";

struct __IOSurface *IOSurfaceCreate(NSDictionary *properties) {
    long size = [[properties objectForKey:kIOSurfaceAllocSize] longValue];
    if ([properties count] != 6 || [[properties objectForKey:kIOSurfaceWidth] longValue] != size)
        return NULL;
    struct __IOSurface *surface = calloc(1, sizeof *surface);
    surface->bytes = memset(malloc(size), 0x55, size);
    surface->size = size;
    note("surface");
    return surface;
}
int IOSurfaceLock(struct __IOSurface *s, unsigned options, unsigned *seed) { return s->locks++; }
int IOSurfaceUnlock(struct __IOSurface *s, unsigned options, unsigned *seed) { return --s->locks; }
void *IOSurfaceGetBaseAddress(struct __IOSurface *s) { return s->locks ? s->bytes : NULL; }
void CFRelease(struct __IOSurface *s) { note("release"); }

// GNU's runtime keeps no declared properties, so these three take the place of its own.

static const char *PROPERTIES[][2] = {
    {"perfCounterData", "T@\"NSData\",R,N,V_perfCounterData"},
    {"hwExecutionTime", "TQ,R,N,V_hwExecutionTime"},
    {"pStatsRawData", "T@\"NSData\",R,N,V_pStatsRawData"},
};
Property *class_copyPropertyList(Class cls, unsigned *count) {
    *count = strcmp(class_getName(cls), "_ANEPerformanceStats") ? 0 : 3;
    Property *list = *count ? calloc(*count, sizeof *list) : NULL;
    for (unsigned i = 0; i < *count; i++) list[i] = (Property)PROPERTIES[i];
    return list;
}
const char *property_getName(Property property) { return ((const char **)property)[0]; }
const char *property_getAttributes(Property property) { return ((const char **)property)[1]; }

@interface _ANEDeviceInfo : NSObject @end
@implementation _ANEDeviceInfo
+ (_Bool)hasANE { return !fault("no-engine"); }
+ (_Bool)isVirtualMachine { return fault("no-engine"); }
+ (unsigned)numANEs { return 1; }
+ (unsigned)numANECores { return 16; }
+ (id)aneArchitectureType { return @"h16g"; }
+ (id)aneSubType { return nil; }
+ (id)productName { return @"macOS"; }
+ (id)buildVersion { return @"24G84"; }
+ (id)bootArgs { return @""; }
// As on some other release: one method has another type, and isInternalBuild is missing.
+ (double)aneBoardType { note("aneBoardType"); return 1; }
@end

@interface _ANEIOSurfaceObject : NSObject { @public struct __IOSurface *surface; } @end
@implementation _ANEIOSurfaceObject
+ (id)objectWithIOSurface:(struct __IOSurface *)given {
    _ANEIOSurfaceObject *object = [self new];
    object->surface = given;
    return object;
}
@end

@interface _ANEPerformanceStatsIOSurface : NSObject @end
@implementation _ANEPerformanceStatsIOSurface
+ (id)objectWithIOSurface:(id)wrapped statType:(long long)type {
    require([wrapped isKindOfClass:[_ANEIOSurfaceObject class]] && type == 2, @"a stats surface");
    struct __IOSurface *surface = ((_ANEIOSurfaceObject *)wrapped)->surface;
    require(surface->size == 4096 && !surface->bytes[4095], @"4096 zeroed bytes");
    return [self new];
}
@end

@interface _ANEPerformanceStats : NSObject { @public unsigned long long calls; } @end
@implementation _ANEPerformanceStats
- (id)init {
    require(!fault("init-raises"), @"a designated initializer");
    return fault("init-works") ? self : nil;
}
- (unsigned long long)hwExecutionTime { return calls ? 40000 + calls : 0; }
- (id)perfCounterData {
    unsigned long long counters[29] = {[10] = calls ? 7 + 1000 * calls : 0, [17] = 8192 * calls};
    return [NSData dataWithBytes:counters length:sizeof counters];
}
- (id)pStatsRawData {
    require(!fault("key-raises"), @"raw data");
    return nil;
}
- (id)stringForPerfCounter:(int)index { return index == 10 ? @"kANE_NE_NOMINAL_CYCLES" : @"kANE"; }
@end

@interface _ANERequest : NSObject { @public struct __IOSurface *in, *out; id wanted, stats; } @end
@implementation _ANERequest
+ (id)requestWithInputs:(id)inputs inputIndices:(id)inputIndices outputs:(id)outputs
          outputIndices:(id)outputIndices perfStats:(id)perfStats procedureIndex:(id)procedure {
    id zero = [NSArray arrayWithObject:procedure];
    require(![procedure intValue] && [inputIndices isEqual:zero] && [outputIndices isEqual:zero],
            @"indices of 0");
    require(!perfStats || [[perfStats lastObject] isKindOfClass:[_ANEPerformanceStatsIOSurface class]],
            @"an array of stats surfaces");
    _ANERequest *request = [self new];
    request->in = ((_ANEIOSurfaceObject *)[inputs lastObject])->surface;
    request->out = ((_ANEIOSurfaceObject *)[outputs lastObject])->surface;
    request->wanted = perfStats;
    return request;
}
+ (id)requestWithInputs:(id)inputs inputIndices:(id)inputIndices outputs:(id)outputs
          outputIndices:(id)outputIndices weightsBuffer:(id)weights perfStats:(id)perfStats
         procedureIndex:(id)procedure {
    require(!weights && !perfStats, @"nil weights and stats");
    return [self requestWithInputs:inputs inputIndices:inputIndices outputs:outputs
                     outputIndices:outputIndices perfStats:nil procedureIndex:procedure];
}
- (id)perfStats { return stats; }
@end

@interface _ANEModel : NSObject {
  @public
    NSString *folder, *text;
    NSData *blob;
    int bits, channels, width, stride, loads;
    _Bool loaded;
    unsigned long long calls;
}
@end
@implementation _ANEModel
+ (id)modelAtURL:(id)url key:(id)key {
    _ANEModel *model = [self new];
    model->folder = [[url path] copy];
    return model;
}
- (id)modelAttributes {
    if (fault("no-attributes")) return nil;
    id layout = [NSDictionary dictionaryWithObject:[NSNumber numberWithInt:stride] forKey:@"PlaneStride"];
    id list = [NSArray arrayWithObject:layout];
    id status = [NSDictionary dictionaryWithObjectsAndKeys:list, @"LiveInputList", list, @"LiveOutputList", nil];
    return [NSDictionary dictionaryWithObject:[NSArray arrayWithObject:status] forKey:@"NetworkStatusList"];
}
- (_Bool)compile:(NSError **)error {
    note("compile");
    text = [[NSString alloc] initWithContentsOfFile:[folder stringByAppendingPathComponent:@"model.mil"]];
    blob = [[NSData alloc] initWithContentsOfFile:[folder stringByAppendingPathComponent:@"weights/weight.bin"]];
    if (!text || !blob) return fail(error, @"the model's files are missing");
    sscanf(strstr([text UTF8String], ">(tensor<fp"), ">(tensor<fp%d, [1, %d, 1, %d]", &bits, &channels, &width);
    if (fault("compile-fails") || (fault("no-casts") && bits == 32))
        return fail(error, @"ANECCompile() FAILED");
    stride = (width * bits / 8 + 63) / 64 * 64 + (fault("no-attributes") ? 0 : 64);
    return 1;
}
- (_Bool)load:(NSError **)error {
    note("load");
    if (fault("first-load-fails") && !loads++) return fail(error, @"no slot is free");
    return loaded = 1;
}
- (_Bool)unload:(NSError **)error {
    note("unload");
    loaded = 0;
    return 1;
}
- (_Bool)evaluate:(_ANERequest *)request error:(NSError **)error {
    note("evaluate");
    if (fault("evaluate-crashes")) raise(SIGSEGV);
    while (fault("evaluate-hangs")) pause();
    require(!fault("evaluate-raises"), @"a valid program handle");
    if (fault("evaluate-fails") || !loaded || request->in->locks || request->out->locks ||
        request->in->size < channels * stride || request->out->size < channels * stride)
        return fail(error, @"Program Inference error 0x1d");
    float *x = calloc(channels * width, sizeof *x);
    for (int i = 0; i < channels * width; i++) {
        char *row = request->in->bytes + i / width * stride;
        x[i] = bits == 32 ? ((float *)row)[i % width] : ((_Float16 *)row)[i % width];
    }
    for (const char *at = [text UTF8String]; (at = strstr(at + 1, "offset = "));) {
        const char *record = [blob bytes] + atol(strchr(at, '(') + 1);
        const _Float16 *weights = [blob bytes] + *(const long *)(record + 16);
        float *y = calloc(channels * width, sizeof *y);
        for (int i = 0; i < channels * channels; i++) {
            float weight = weights[i];
            for (int k = 0; weight && k < width; k++)
                y[i / channels * width + k] += weight * x[i % channels * width + k];
        }
        free(x);
        x = y;
    }
    x[channels * width - 1] += fault("wrong-output");
    for (int i = 0; i < channels * width; i++) {
        char *row = request->out->bytes + i / width * stride;
        if (bits == 32) ((float *)row)[i % width] = x[i];
        else ((_Float16 *)row)[i % width] = x[i];
    }
    free(x);
    calls++;
    return 1;
}
@end

@interface _ANEInMemoryModelDescriptor : NSObject { @public NSUInteger length; } @end
@implementation _ANEInMemoryModelDescriptor
+ (id)modelWithMILText:(id)text weights:(id)weights optionsPlist:(id)options {
    id entry = [weights objectForKey:@"@model_path/weights/weight.bin"];
    require([text isKindOfClass:[NSData class]] && !options, @"MIL as data, and no options");
    require([[entry objectForKey:@"data"] isKindOfClass:[NSData class]] &&
            [[entry objectForKey:@"offset"] isEqual:[NSNumber numberWithInt:0]], @"weights");
    _ANEInMemoryModelDescriptor *descriptor = [self new];
    descriptor->length = [text length];
    return descriptor;
}
@end

@interface _ANEInMemoryModel : NSObject { _ANEModel *model; NSString *identifier; } @end
@implementation _ANEInMemoryModel
+ (id)inMemoryModelWithDescriptor:(_ANEInMemoryModelDescriptor *)descriptor {
    _ANEInMemoryModel *made = [self new];
    made->identifier = fault("no-identifier") ? @"" : [NSString stringWithFormat:@"A1_%lX", descriptor->length];
    made->model = [_ANEModel new];
    made->model->folder = [NSTemporaryDirectory() stringByAppendingPathComponent:made->identifier];
    return made;
}
- (id)hexStringIdentifier { return identifier; }
- (id)modelAttributes { return [model modelAttributes]; }
- (_Bool)compileWithQoS:(unsigned)qos options:(id)options error:(NSError **)error {
    require(qos == 21 && options && ![options count], @"QoS 21 and empty options");
    return [model compile:error];
}
- (_Bool)loadWithQoS:(unsigned)qos options:(id)options error:(NSError **)error {
    return [model load:error];
}
- (_Bool)evaluateWithQoS:(unsigned)qos options:(id)options request:(id)request error:(NSError **)error {
    return [model evaluate:request error:error];
}
- (_Bool)unloadWithQoS:(unsigned)qos error:(NSError **)error { return [model unload:error]; }
@end

@interface _ANEClient : NSObject @end
@implementation _ANEClient
+ (id)sharedConnection { return [self new]; }
- (_Bool)compileModel:(id)model options:(id)options qos:(unsigned)qos error:(NSError **)error {
    require([[options objectForKey:@"kANEFModelType"] isEqual:@"kANEFModelMIL"], @"a model type");
    return [model compile:error];
}
- (_Bool)loadModel:(id)model options:(id)options qos:(unsigned)qos error:(NSError **)error {
    return [(_ANEModel *)model load:error];
}
- (_Bool)unloadModel:(id)model options:(id)options qos:(unsigned)qos error:(NSError **)error {
    return [model unload:error];
}
- (_Bool)evaluateWithModel:(_ANEModel *)model options:(id)options request:(_ANERequest *)request
                       qos:(unsigned)qos error:(NSError **)error {
    if (fault("stats-crash")) raise(SIGSEGV);
    require(qos == 25 && request->wanted && [[options objectForKey:@"enableProfiling"] boolValue] &&
            [[options objectForKey:@"kANEFPerformanceStatsMask"] intValue] == 15, @"the recipe");
    if (![model evaluate:request error:error]) return 0;
    _ANEPerformanceStats *stats = request->stats = [_ANEPerformanceStats alloc];
    stats->calls = fault("counters-unlocked") ? model->calls : 0;
    return 1;
}
@end
