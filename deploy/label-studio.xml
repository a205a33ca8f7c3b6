<View>
  <Image name="image" value="$image" zoom="true"/>
  <Rectangle name="box" toName="image" smart="true" canRotate="false"/>
  <View visibleWhen="region-selected">
    <Header value="Name"/>
    <TextArea name="name" toName="image" perRegion="true" editable="true" maxSubmissions="1"/>
    <Header value="Caption"/>
    <TextArea name="caption" toName="image" perRegion="true" editable="true" maxSubmissions="1"/>
    <Header value="Category in the data set"/>
    <TextArea name="category" toName="image" perRegion="true" editable="true" maxSubmissions="1"/>
    <Header value="What the audit found"/>
    <TextArea name="finding" toName="image" perRegion="true" editable="true" maxSubmissions="1"/>
  </View>
</View>
